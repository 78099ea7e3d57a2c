"""The Python calls. They take the command line's keys as keyword arguments, and print only progress and warnings."""

import warnings
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import merge_settings
from amlbase.ledger.io.table import WHITESPACE_CHARACTERS
from amlbase.train.commands.predict.command import PredictConfig, compute_predictions
from amlbase.train.commands.run import Result, RunConfig, run_pipeline
from amlbase.train.config.compose import CONFIG_PACKAGE, compose_values
from amlbase.train.config.schema import ConfigT, DatasetCommandConfig, parse_config
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.dataset import SUBSET_NAMES, PreparedDataset, load_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import Data as Graph

    from amlbase.train.commands.backtest.command import BacktestResult

MISSING_CODE = -1


@dataclass(frozen=True)
class LoadConfig(DatasetCommandConfig):
    data: DataSettings


@dataclass(frozen=True, eq=False)
class Data:
    """Transactions with their split and features, as `load` returns them. No method exposes a test label."""

    _dataset: PreparedDataset
    _overrides: dict[str, Any]

    def __repr__(self) -> str:
        training = self._dataset.training
        return (
            f"<amlbase data {self._dataset.raw.name}: {len(training.rows):,} rows, "
            f"split={training.split.method}, view={training.context.view}>"
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return the columns `row`, `id` if `columns` names one, `part`, `label` and the features, in input order.

        `part` is "train", "validation" or "test". It is missing on rows that are not used as labels, and `label` is
        missing on those and on the test rows.
        """
        import pandas as pd

        training = self._dataset.training
        inverse_order = training.split.inverse_order
        row_count = len(inverse_order)
        subset_codes = np.full(row_count, MISSING_CODE, np.int8)
        for code, name in enumerate(SUBSET_NAMES):
            subset_codes[getattr(training.split, name)] = code
        labels = np.full(row_count, MISSING_CODE, np.int8)
        if training.optional_labels is not None:
            labels[: len(training.optional_labels.labels)] = training.optional_labels.labels
        labels = labels[inverse_order]
        matrix = StoredFeatures(training).open_matrix(training.families)
        frame = pd.DataFrame(matrix[inverse_order], columns=matrix.columns, copy=False)
        frame.insert(0, "row", np.arange(row_count))
        frame.insert(1, "part", pd.Categorical.from_codes(subset_codes[inverse_order], SUBSET_NAMES))
        frame.insert(2, "label", pd.arrays.IntegerArray(labels, labels == MISSING_CODE))
        if (ids := self._dataset.raw.ledger.ids) is not None:
            frame.insert(1, "id", ids.to_pandas())
        return frame

    def to_pyg(self) -> "Graph":
        """Return a graph with a node per account and an edge per row, in input order.

        It has `edge_index`, `edge_attr` (the features), `time` (epoch seconds), `y` (-1 outside training and
        validation), `train_mask`, `val_mask` and `test_mask`.
        """
        import torch

        training = self._dataset.training
        graph = StoredFeatures(training).build_training_data(training.families).to_pyg()
        inverse_order = torch.from_numpy(training.split.inverse_order).long()
        for name in set(graph.keys()) - {"num_nodes"}:
            graph[name] = graph[name].index_select(1 if name == "edge_index" else 0, inverse_order)
        return graph


def load(source: Any = "demo", **keys: Any) -> Data:
    """Read, validate and split transactions.

    Args:
        source: A dataset's name, such as "hi_small", a path, or a DataFrame.
        **keys: `split`, `view`, `features`, `experiment` and the other data keys. A key of `dataset`, such as
            `columns` or `patterns`, goes without that prefix.
    """
    overrides = _add_source(source, keys)
    return Data(load_dataset(_build_config("load", LoadConfig, overrides).data), overrides)


def run(data: Any = "demo", **keys: Any) -> Result:
    """Train, export and score, reusing whatever the store already has.

    Args:
        data: What `load` returns, or what it takes.
        **keys: `models` (built-in names, scikit-learn classifiers and `Model`s; a dict names them), `seeds`, `out`,
            `experiment` and every other key of `amlbase run`. Nested ones are dicts: `xgboost={"rounds": 50}`.
    """
    return run_pipeline(*_build_dataset_job("run", RunConfig, data, keys))


def backtest(data: Any = "demo", **keys: Any) -> "BacktestResult":
    """Retrain and test over rolling origins, and write one report with the metrics of each period.

    Args:
        data: What `load` returns, or what it takes.
        **keys: `fold_count`, `period`, `models`, `seeds`, `out` and every other key of `amlbase backtest`.
    """
    from amlbase.train.commands.backtest.command import BacktestConfig, run_backtest

    return run_backtest(*_build_dataset_job("backtest", BacktestConfig, data, keys))


def predict(out: Any, input: Any, to: str | Path | None = None, **keys: Any) -> "pd.DataFrame":
    """Score new transactions with an export's models, and return one row for each, in input order.

    The result has the index of a DataFrame `input`, so its columns can be assigned to that DataFrame. Drift from
    the training rows, and pending rows, raise a `UserWarning` and are listed in `attrs["warnings"]`.

    Args:
        out: The export's directory, or what `run` returned.
        input: A path or a DataFrame. Its labels, if it has any, are ignored.
        to: A CSV or Parquet file to write as well.
        **keys: `history` (earlier transactions, read but not scored: a DataFrame, a path, a wildcard, a directory or
            a list of those; "none" to score without them), `member`, `member_seed`, `threshold`, `level` ("account"
            for a row per account), `complete_until`, `trust` (your own classes and feature families, which an export
            never imports by itself), `device`, `threads`, and `dataset` keys for a file whose format differs from the
            training file's.
    """
    import pandas as pd

    overrides = _prefix_dataset_keys(keys) | {"out": _get_directory(out), "input": input, "to": to}
    config = _build_config("predict", PredictConfig, overrides)
    alerts = compute_predictions(config)
    for message in alerts.warnings:
        warnings.warn(message, stacklevel=2)
    frame = alerts.table.to_pandas()
    frame.attrs["warnings"] = alerts.warnings
    has_input_index = isinstance(input, pd.DataFrame) and config.level == "transaction"
    return frame.set_axis(_get_scored_index(input, len(frame))) if has_input_index else frame


def compare(results: Any, **keys: Any) -> "pd.DataFrame":
    """Return a row for each model on each test set, with metrics from 0 to 1.

    Args:
        results: One or a list of: an export's directory, what `run` returned, a directory that holds a sweep's
            exports, or a report of `score`.
        **keys: `baseline`, the model from which the others get their differences and paired 95% intervals; `metrics`,
            further columns such as "roc_auc"; `to`, a .tex, .csv, .md or .html file to write as well; and
            `store`, where the scoring is recorded.
    """
    from amlbase.train.commands.compare import CompareConfig, compare_results  # it imports pandas

    directories = list(map(_get_directory, results if isinstance(results, list | tuple) else [results]))
    return compare_results(_build_config("compare", CompareConfig, keys | {"results": directories})).frame


def _build_config(command_name: str, config_class: type[ConfigT], overrides: dict[str, Any]) -> ConfigT:
    overrides = dict(overrides)
    if "source" in overrides:  # it selects the file of conf/dataset/, which the other dataset keys then change
        dataset_overrides = overrides.get("dataset", {})
        overrides["dataset"] = overrides.pop("source")
        overrides |= {f"dataset.{key}": value for key, value in dataset_overrides.items()}
    return parse_config(command_name, config_class, compose_values(command_name, config_class, overrides), overrides)


def _build_dataset_job(
    command_name: str, config_class: type[ConfigT], data: Any, keys: dict[str, Any]
) -> tuple[ConfigT, DatasetLoader]:
    """Return the config for `data` and `keys`, and a loader that reads nothing if `data` is a result of `load`."""
    if not isinstance(data, Data):
        return _build_config(command_name, config_class, _add_source(data, keys)), load_raw_dataset
    config = _build_config(command_name, config_class, merge_settings(data._overrides, keys))
    if any(key.partition(".")[0] in ("dataset", "data_dir") for key in keys):
        raise AmlbaseError("The data is already read. Pass its dataset keys to amlbase.load")
    return config, lambda _: data._dataset.raw


def _add_source(source: Any, keys: dict[str, Any]) -> dict[str, Any]:
    overrides = _prefix_dataset_keys(keys)
    names = sorted(path.name.removesuffix(".yaml") for path in files(CONFIG_PACKAGE).joinpath("dataset").iterdir())
    if isinstance(source, str) and source in names:
        return overrides | {"source": source}
    if isinstance(source, str) and not set(source) & set("./") and not Path(source).exists():
        raise AmlbaseError(f"{source!r} is neither a file nor one of the datasets {', '.join(names)}")
    return merge_settings(overrides, {"source": "file", "dataset.path": source})


def _prefix_dataset_keys(keys: dict[str, Any]) -> dict[str, Any]:
    import yaml

    dataset_keys = {*yaml.safe_load(files(CONFIG_PACKAGE).joinpath("dataset/file.yaml").read_text()), "rows"}
    return merge_settings({}, {f"dataset.{key}" if key in dataset_keys else key: value for key, value in keys.items()})


def _get_directory(result_or_path: Any) -> Any:
    return result_or_path.folder if isinstance(result_or_path, Result) else result_or_path


def _get_scored_index(frame: "pd.DataFrame", scored_count: int) -> "pd.Index":
    """Return the index of `frame` without its empty rows, which the reader skips."""
    if len(frame) == scored_count:
        return frame.index
    is_empty = frame.isna() | frame.map(lambda value: isinstance(value, str) and not value.strip(WHITESPACE_CHARACTERS))
    index = frame.index[~is_empty.all(axis=1).to_numpy(bool)]
    if len(index) != scored_count:
        raise AmlbaseError(
            f"input has {len(index) - scored_count:,} rows without a time, accounts or an amount. Drop those rows"
        )
    return index
