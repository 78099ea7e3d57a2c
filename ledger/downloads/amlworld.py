"""The published AMLworld files: their names, sizes and checksums, and their download on first use."""

import logging
from pathlib import Path

from filelock import FileLock, Timeout

from amlbase.core.checksums import compute_sha256
from amlbase.core.errors import AmlbaseError

log = logging.getLogger(__name__)

KAGGLE_SLUG = "ealtman2019/ibm-transactions-for-anti-money-laundering-aml"
KAGGLE_VERSION = 8
SHA256 = {
    "HI-Small_Trans.csv": "b19d39f515523373f991b689c07e11e7b0b95c17a2c27a87d91584ae16c5b040",
    "HI-Small_Patterns.txt": "2c546b5ce6009e73851f0139af053cf845f08bf92f3bc82fe1eb937dec2ef39b",
    "HI-Small_accounts.csv": "786808526e33cfc441212dd6fccda7edfc24172149bed59c6ef59b186836b014",
    "LI-Small_Trans.csv": "f7a9940339c78b5d1476071505b5867c0f5319640b9c4279d13f531bf965319d",
    "LI-Small_Patterns.txt": "734c15b7ff4be1a04a3529bd1524b92c1e8b62289d3ce4881423596ee47a208f",
}
ROW_COUNTS = {
    "HI-Small": 5_078_345,
    "LI-Small": 6_924_049,
    "HI-Medium": 31_898_238,
    "LI-Medium": 31_251_483,
    "HI-Large": 179_702_229,
    "LI-Large": 176_066_557,
}
FILE_BYTES_PER_ROW = 95  # in a transactions file


def get_file_names(dataset: str) -> tuple[str, str]:
    """Return the names of the transactions file and the patterns file of `dataset`, such as "HI-Small"."""
    return f"{dataset}_Trans.csv", f"{dataset}_Patterns.txt"


def get_accounts_file_name(dataset: str) -> str:
    """Return the name of the account table of `dataset`, such as "HI-Small"."""
    return f"{dataset}_accounts.csv"


def fetch_amlworld(dataset: str, data_directory: Path) -> tuple[Path, Path]:
    """Return the paths of the transactions file and the patterns file of `dataset`. See `fetch_file`."""
    transactions_name, patterns_name = get_file_names(dataset)
    return fetch_file(data_directory / transactions_name), fetch_file(data_directory / patterns_name)


def fetch_file(path: Path) -> Path:
    """Download the published file named `path.name` unless `path` exists, and return `path`.

    Raises:
        AmlbaseError: If the download fails, or the file's SHA-256 is not the published one.
    """
    if not path.exists():
        _download_with_lock(path)
    if path.name not in SHA256:
        log.info(f"No SHA-256 is recorded for {path.name}, so the file is not verified")
        return path
    actual_digest = compute_sha256(path)
    if actual_digest != SHA256[path.name]:
        raise AmlbaseError(
            f"{path} is not the published file: its SHA-256 is {actual_digest}, not {SHA256[path.name]}. "
            "Remove or rename it to download it again, or use it unverified with dataset=file dataset.path=..."
        )
    return path


def _download_with_lock(path: Path) -> None:
    from amlbase.ledger.downloads.kaggle import download_dataset_file  # slow to import

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        acquired_lock = lock.acquire(timeout=0)
    except Timeout:
        log.info(f"Waiting for another process that is downloading {path.name}")
        acquired_lock = lock.acquire()
    with acquired_lock:
        if not path.exists():
            log.info(f"Downloading {path.name} from Kaggle")
            download_dataset_file(KAGGLE_SLUG, KAGGLE_VERSION, path)
