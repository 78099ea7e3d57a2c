"""The registers and spills on an H100 of each kernel that the features and the models launch.

It needs no GPU, but `ptxas` from the CUDA toolkit.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import torch  # noqa: F401 (only libraries that are already imported are simulated)
import xgboost  # noqa: F401

from amlbase.core.backend.cuda import compile_kernel
from amlbase.ledger.synth import generate_demo_ledger
from bench.gpu_work import iterate_family_calls, launch_model_kernels
from support.gpu import driver, simulate_gpu

ROW_COUNT = 20_000
BYTES_PER_PARAMETER = 8


def collect_ptx() -> dict[str, str]:
    """Run the features and the models on the simulated GPU, and return the PTX of each launched kernel by name."""
    ledger = generate_demo_ledger(ROW_COUNT)
    with simulate_gpu(), mock.patch.object(driver, "execute_kernel", wraps=driver.execute_kernel) as execute_kernel:
        for _, compute_family in iterate_family_calls(ledger):
            compute_family()
        launch_model_kernels(ledger)
        kernels = {call.args[0] for call in execute_kernel.call_args_list}
        return {kernel.__name__: next(iter(compile_kernel(kernel).inspect_asm().values())) for kernel in kernels}


def assemble_ptx(ptx: str) -> str:
    """Assemble `ptx` for sm_90a, and return the resource report of `ptxas`."""
    with tempfile.TemporaryDirectory() as directory:
        # An older ptxas rejects the version that Numba declares.
        Path(directory, "kernel.ptx").write_text(re.sub(r"\.version .*", ".version 8.0", ptx))
        command = ["ptxas", "-v", "-arch=sm_90a", "kernel.ptx", "-o", "kernel.cubin"]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stderr


def parse_max_count(report: str, unit: str) -> int:
    """Return the largest number that precedes `unit` in a report of `ptxas`."""
    return max(map(int, re.findall(rf"(\d+) {unit}", report)))


def main() -> None:
    print(f"{'kernel':36}registers  stack bytes  spilled bytes  parameter bytes")
    for name, ptx in sorted(collect_ptx().items()):
        report = assemble_ptx(ptx)
        register_count = parse_max_count(report, "reg")
        stack_bytes = parse_max_count(report, "bytes stack")
        spilled_bytes = parse_max_count(report, "bytes spill")
        signature = ptx.partition(".entry")[2].partition("{")[0]
        parameter_bytes = BYTES_PER_PARAMETER * signature.count(".param ")
        print(f"{name:36}{register_count:9}{stack_bytes:13}{spilled_bytes:15}{parameter_bytes:17}")


if __name__ == "__main__":
    main()
