import sys

from amlbase.train.cli import main

sys.exit(main())
