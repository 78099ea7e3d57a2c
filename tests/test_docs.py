"""The manual: its examples run, its links resolve, and its reference page is current and complete."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from amlbase.core.settings import flatten_settings
from amlbase.features import GFP_COLUMNS
from amlbase.features.encoding import RAW_COLUMNS
from amlbase.features.families.table_columns import MODULUS_BY_DIGIT_COLUMN
from amlbase.features.history.columns import HISTORY_COLUMNS
from amlbase.features.history.habits import HABIT_COLUMNS
from amlbase.features.history.label_history import LABEL_HISTORY_COLUMNS
from amlbase.features.history.peers import OWNER_PEER_COLUMNS, PEER_COLUMNS
from amlbase.features.history.score_aggregates import SCORE_AGGREGATE_COLUMNS
from amlbase.features.history.scoring_window import SCORING_WINDOW_COLUMNS
from amlbase.models import MODELS
from amlbase.train.cli import main
from amlbase.train.cli.registry import COMMANDS
from amlbase.train.config.schema import get_key_defaults
from support.commands import FAST_OVERRIDES, filter_overrides
from support.ledgers import read_csv_frame, write_demo_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE_PAGE = ROOT / "docs/reference.md"
DEMO_ROW_COUNT = 8_000
NEEDS_DOWNLOAD_OR_GPU = re.compile("dataset=[hl]i_|device=cuda")
OUTPUT_KEYS = ("out", "to", "report")
BANK_FILE = "bank.csv"
BANK_COLUMN_NAMES = {
    "Timestamp": "booked",
    "Account": "debtor",
    "Account.1": "creditor",
    "Amount Paid": "sum",
    "Is Laundering": "confirmed",
}


def extract_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def extract_commands(page):
    """Return the arguments of each amlbase command in the page's bash blocks that can run offline on a CPU."""
    script = "".join(extract_code_blocks(page, "bash")).replace("\\\n", " ").replace("scripts/run", "amlbase run")
    return [
        shlex.split(line, comments=True)[1:]
        for line in script.splitlines()
        if line.startswith("amlbase ") and not NEEDS_DOWNLOAD_OR_GPU.search(line)
    ]


def read_prose(page):
    """Return the page without its code blocks."""
    return re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)


def extract_anchors(page):
    """Return the anchor that GitHub generates for each heading."""
    headings = re.findall("^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_bank_file(directory):
    frame = read_csv_frame(write_demo_files(directory, DEMO_ROW_COUNT)[0])
    frame[list(BANK_COLUMN_NAMES)].rename(columns=BANK_COLUMN_NAMES).to_csv(directory / BANK_FILE, index=False)


def run_with_small_models(arguments, store_directory):
    """Run a command of the manual with FAST_OVERRIDES and a small demo dataset, and return its exit status."""
    command = arguments[0]
    generates_dataset = "dataset=file" not in arguments and command not in ("predict", "cases")
    overrides = [*FAST_OVERRIDES, f"store={store_directory}"]
    if generates_dataset:
        overrides.append(f"dataset.rows={DEMO_ROW_COUNT}")
    return main([*arguments, *filter_overrides(command, overrides)])


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    """One store for all pages, so that the runs which several of them show are trained once."""
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def documented_names():
    """The names in the first column of the reference's tables whose row has a meaning."""
    return set(re.findall(r"^\| `([^`]+)` \|.* [^|]+\. \|$", REFERENCE_PAGE.read_text(), re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name)
def test_commands_write_their_outputs(page, store_directory, tmp_path, monkeypatch, skipped_charts):
    monkeypatch.chdir(tmp_path)
    if BANK_FILE in page.read_text():
        write_bank_file(tmp_path)
    for arguments in extract_commands(page):
        assert run_with_small_models(arguments, store_directory) == 0, arguments
        for key, _, value in (argument.partition("=") for argument in arguments):
            assert key not in OUTPUT_KEYS or Path(value).exists(), arguments


def test_python_examples_run(tmp_path, monkeypatch, skipped_charts):
    monkeypatch.chdir(tmp_path)
    examples = [block for page in PAGES for block in extract_code_blocks(page, "python")]
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        assert not anchor or anchor in extract_anchors(target), f"{relative_path}#{anchor}"


def test_reference_matches_its_generator():
    python_path = os.pathsep.join([str(ROOT / "scripts"), *sys.path])
    expected = subprocess.check_output([sys.executable, "-m", "manual"], env=os.environ | {"PYTHONPATH": python_path})
    assert REFERENCE_PAGE.read_text() == expected.decode(), "Run scripts/reference"


@pytest.mark.parametrize("command", COMMANDS)
def test_reference_explains_every_command_key(command, documented_names):
    defaults = get_key_defaults(COMMANDS[command].import_config_class())
    keys = flatten_settings({key: value for key, value in defaults.items() if key not in MODELS})
    assert keys.keys() - documented_names == set()


@pytest.mark.parametrize("model", MODELS)
def test_reference_explains_every_model_key(model, documented_names):
    defaults = get_key_defaults(COMMANDS["run"].import_config_class())[model]
    keys = {re.sub(r"(?<=params)\..*", "", key) for key in flatten_settings(defaults)}  # the libraries document those
    assert keys - documented_names == set()


def test_reference_explains_every_dataset_key(documented_names):
    for path in ROOT.glob("conf/dataset/*.yaml"):
        keys = flatten_settings(yaml.safe_load(path.read_text()), "dataset.")
        assert keys.keys() - documented_names == set(), path.name


def test_reference_explains_every_column(documented_names):
    columns = {*GFP_COLUMNS, *RAW_COLUMNS, *HISTORY_COLUMNS, *HABIT_COLUMNS, *SCORE_AGGREGATE_COLUMNS}
    columns |= {*PEER_COLUMNS, *OWNER_PEER_COLUMNS, *SCORING_WINDOW_COLUMNS, *LABEL_HISTORY_COLUMNS}
    columns |= MODULUS_BY_DIGIT_COLUMN.keys()
    assert columns - documented_names == set()
