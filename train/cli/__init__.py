"""The `amlbase` command line."""

import atexit
import gc
import sys

from amlbase.train.cli.registry import COMMANDS, format_command_usage, format_usage

GC_ALLOCATION_THRESHOLD = 1_000_000


def main(arguments: list[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit status."""
    command_name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command_name in ("-h", "--help", "help"):
        print(format_usage())
        return 0
    if command_name == "--version":
        from importlib.metadata import version

        print("amlbase", version("amlbase"))
        return 0
    if command_name not in COMMANDS:
        print(f"error: {command_name!r} is not a command\n\n{format_usage()}", file=sys.stderr)
        return 2
    if {"-h", "--help"} & set(overrides):
        print(format_command_usage(command_name))
        return 0
    if arguments is None:  # the process runs nothing else, and garbage collection takes a fifth of a short command
        gc.set_threshold(GC_ALLOCATION_THRESHOLD)
        atexit.register(_skip_final_collection)
    try:
        from amlbase.train.cli.launch import launch_command

        return launch_command(command_name, overrides)
    except KeyboardInterrupt:
        print("Interrupted. Finished steps are stored, so the same command resumes from here.", file=sys.stderr)
        return 130


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # torch imports it, and it prints a page of leaks unless its objects are collected
        gc.freeze()
