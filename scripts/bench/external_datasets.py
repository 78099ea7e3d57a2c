"""Average precision on labeled datasets other than AMLworld, with only the columns and the time unit configured."""

import argparse
import runpy
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import amlbase
from amlbase.ledger import DAY, read_ledger
from support.model_inputs import SEEDS

CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "features=gfp": {"features": "gfp"},
    "default": {},
    "experiment=best": {"experiment": "best"},
}
COLUMNS = {"time": "time", "from_account": "payer", "to_account": "payee", "amount": "amount", "label": "label"}
S_FFSD_UNLABELED = 2


class ExternalDataset(NamedTuple):
    """Transactions with the columns of COLUMNS and times in seconds, and the rolling baseline's shortest window."""

    frame: pd.DataFrame
    baseline_window: int  # chosen by hand


def load_amlsim(directory: Path) -> ExternalDataset:
    """Read AMLSim's sample, with one day per step. It labels accounts, so a row is illicit if both its accounts are."""
    with tarfile.open(directory / "20K_fanin200cycle200.tgz") as archive:
        accounts = pd.read_csv(archive.extractfile("20K_fanin200cycle200/nodes.csv"))
        frame = pd.read_csv(archive.extractfile("20K_fanin200cycle200/transactions.csv"))
    frame = frame.rename(columns={"sourceNodeId": "payer", "targetNodeId": "payee", "value": "amount"})
    illicit_accounts = accounts.nodeid[accounts.isFraud == 1]
    is_illicit = frame.payer.isin(illicit_accounts) & frame.payee.isin(illicit_accounts)
    return ExternalDataset(frame.assign(time=frame.time * DAY, label=is_illicit.astype(int)), baseline_window=DAY)


def load_s_ffsd(directory: Path) -> ExternalDataset:
    """Read the labeled card payments of S-FFSD, whose time column is a counter."""
    with zipfile.ZipFile(directory / "S-FFSD.zip") as archive:
        frame = pd.read_csv(archive.open("S-FFSD.csv"))
    names = {"Time": "time", "Source": "payer", "Target": "payee", "Amount": "amount", "Labels": "label"}
    frame = frame.loc[frame.Labels != S_FFSD_UNLABELED, list(names)].rename(columns=names)
    return ExternalDataset(frame.reset_index(drop=True), baseline_window=100)


def load_amlgentex(directory: Path) -> ExternalDataset:
    """Read the transfers of AMLGentex's smallest sample, with one day per step."""
    ledger = read_ledger(directory / "AMLGentex_1K_tx_log.parquet")
    rows = ledger.transactions
    columns = {"time": rows.time, "payer": rows.src, "payee": rows.dst, "amount": rows.amount_paid}
    return ExternalDataset(pd.DataFrame(columns | {"label": ledger.labels}), baseline_window=DAY)


DATASET_LOADERS = {"AMLSim": load_amlsim, "S-FFSD": load_s_ffsd, "AMLGentex": load_amlgentex}


def report_dataset(name: str, options: argparse.Namespace) -> None:
    """Print the ensemble's average precision under each selected configuration."""
    frame, baseline_window = DATASET_LOADERS[name](options.directory)
    if options.test:
        score_baseline = runpy.run_path(str(options.directory / "rolling_baseline.py"))["average_precision"]
        print(f"{name}, rolling baseline: test {score_baseline(frame, baseline_window):.1f}")
    frame = frame.assign(time=frame.time * options.time_factor)
    with tempfile.TemporaryDirectory() as directory:
        for index, configuration in enumerate(options.configurations):
            result = amlbase.run(
                frame,
                columns=COLUMNS,
                time_format="seconds",
                seeds=SEEDS[: options.seed_count],
                store=f"{directory}/store",
                out=f"{directory}/{index}",
                **CONFIGURATIONS[configuration],
            )
            scores = f"validation {100 * result.validation['ensemble'].average_precision:.1f}"
            if options.test:
                scores += f", test {100 * result.results.headline.mean.average_precision:.1f}"
            print(f"{name}, {configuration}, time scale {result.results.provenance.time_scale}: {scores}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the three datasets' files and rolling_baseline.py")
    parser.add_argument("--datasets", nargs="+", choices=DATASET_LOADERS, default=list(DATASET_LOADERS))
    parser.add_argument("--configurations", nargs="+", choices=CONFIGURATIONS, default=list(CONFIGURATIONS))
    parser.add_argument("--seed-count", type=int, default=len(SEEDS))
    parser.add_argument("--time-factor", type=int, default=1, help="multiply all timestamps by this")
    parser.add_argument("--test", action="store_true", help="also print test metrics; do not select settings by them")
    options = parser.parse_args()
    for name in options.datasets:
        report_dataset(name, options)


if __name__ == "__main__":
    main()
