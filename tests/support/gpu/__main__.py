"""Run a module on the simulated GPU: python -m support.gpu -m amlbase.train.cli run device=cuda"""

import runpy
import sys
from contextlib import suppress
from importlib import import_module

from support.gpu import simulate_gpu

for library in ("torch", "xgboost"):  # only libraries that are already imported are simulated
    with suppress(ImportError):
        import_module(library)
del sys.argv[:2]  # this file's path and "-m"
with simulate_gpu():
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
