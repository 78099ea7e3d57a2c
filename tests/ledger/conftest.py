import pytest

from amlbase.ledger import read_ledger
from support.ledgers import read_csv_frame, read_csv_rows, write_demo_files


@pytest.fixture(scope="session")
def demo_paths(tmp_path_factory):
    """The transactions file and the patterns file of a 2,000-row demo dataset."""
    return write_demo_files(tmp_path_factory.mktemp("ledger"))


@pytest.fixture(scope="session")
def transactions_path(demo_paths):
    return demo_paths[0]


@pytest.fixture(scope="session")
def patterns_path(demo_paths):
    return demo_paths[1]


@pytest.fixture(scope="session")
def reference_ledger(demo_paths):
    """The ledger of the unmodified demo files."""
    return read_ledger(*demo_paths)


@pytest.fixture
def csv_rows(transactions_path):
    """The header and the rows of the transactions file, as lists of strings that a test may modify."""
    return read_csv_rows(transactions_path)


@pytest.fixture
def demo_frame(transactions_path):
    """The transactions file as a DataFrame that a test may modify."""
    return read_csv_frame(transactions_path)
