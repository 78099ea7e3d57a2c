"""Create exports without the report's charts, which take longer to draw than a test's models take to train."""

import shutil
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import amlbase
from amlbase.features.families.registry import FAMILIES_BY_FEATURE_SET
from amlbase.scoring.report.blocks import CaptionedSvg
from amlbase.train.export.migrations.release_0_2 import ADDED_FAMILIES
from support.commands import assert_same_arrays, load_arrays, run_command

SEED_ARRAY_PATTERN = "**/seed_*.npy"  # the scores and typologies of each model and seed


@contextmanager
def skip_charts():
    """Within the block, the images of every report are empty."""
    with ExitStack() as stack:
        stack.enter_context(patch("amlbase.scoring.report.page.draw_example", return_value=CaptionedSvg("", b"")))
        for module in ("charts", "time_series", "backtest", "comparison_files"):
            stack.enter_context(patch(f"amlbase.scoring.report.{module}.render_svg", return_value=b""))
        yield


def use_released_feature_sets():
    """Return a context manager in which features=history has only the families of amlbase 0.2.0."""
    released_names = tuple(name for name in FAMILIES_BY_FEATURE_SET["history"] if name not in ADDED_FAMILIES)
    return patch.dict(FAMILIES_BY_FEATURE_SET, history=released_names)


def run_without_charts(command, *arguments):
    with skip_charts():
        run_command(command, *arguments)


def create_export(*overrides):
    run_without_charts("run", *overrides)


def create_result(data, **keys):
    """Return `amlbase.run(data, **keys)`."""
    with skip_charts():
        return amlbase.run(data, **keys)


def copy_files(source, destination):
    """Copy a directory's files without their read-only permissions."""
    shutil.copytree(source, destination, dirs_exist_ok=True, copy_function=shutil.copyfile)


def assert_same_seed_arrays(actual_directory, expected_directory, array_count=None):
    """Assert that two exports have equal arrays: all of them, or the `array_count` that `actual_directory` has."""
    actual = load_arrays(actual_directory, SEED_ARRAY_PATTERN)
    expected = load_arrays(expected_directory, SEED_ARRAY_PATTERN)
    if array_count is not None:
        assert len(actual) == array_count
        expected = {name: expected[name] for name in actual}
    assert_same_arrays(actual, expected)
