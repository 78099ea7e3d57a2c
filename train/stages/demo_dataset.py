"""The demo dataset's files, generated within the memory limit and cached in the store."""

from pathlib import Path

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.ledger import Transactions
from amlbase.ledger.downloads.amlworld import get_file_names
from amlbase.ledger.synth import GENERATOR_VERSION, generate_demo_ledger, write_demo_dataset
from amlbase.ledger.synth.generate import GENERATOR_BYTES_PER_ROW, MAX_DEMO_ROW_COUNT
from amlbase.train.stages.resource_limits import validate_memory
from amlbase.train.store.store import Store


def get_or_generate_demo_files(store: Store, row_count: object, seed: object, name: str) -> list[Path]:
    """Return the paths of the transactions file and the patterns file in `store`."""
    if not (isinstance(row_count, int) and isinstance(seed, int)):
        raise AmlbaseError(f"dataset.rows={row_count} and dataset.seed={seed} must be integers")
    artifact = store.get_or_build(
        "stand-ins",
        compute_digest(row_count, seed, name, GENERATOR_VERSION),
        lambda directory: {"rows": len(generate_demo_files(row_count, seed, directory, name))},
    )
    return [artifact.directory / file_name for file_name in get_file_names(name)]


def generate_demo_files(row_count: int, seed: int, directory: Path, name: str) -> Transactions:
    """Write the transactions file and the patterns file of the dataset `name`, and return its transactions."""
    validate_memory(min(row_count, MAX_DEMO_ROW_COUNT) * GENERATOR_BYTES_PER_ROW, f"Generating {row_count:,} rows")
    ledger = generate_demo_ledger(row_count, seed)
    write_demo_dataset(ledger, *(directory / file_name for file_name in get_file_names(name)))
    return ledger.transactions
