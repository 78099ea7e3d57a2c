"""A replacement for Snap ML's `GraphFeaturePreprocessor`, with the same methods and parameters."""

import copy
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from amlbase.core.backend import choose_device, count_usable_cores, get_backend, translate_gpu_errors
from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.queue_replay import compute_insertion_order
from amlbase.features.gfp.stream.edge_buffer import EDGE_ID
from amlbase.features.gfp.stream.insertion import NewEdges
from amlbase.features.gfp.stream.keys import get_legacy_keys
from amlbase.features.gfp.stream.large_batch import is_large_batch, transform_large_batch
from amlbase.features.gfp.stream.saving import (
    SavedStream,
    decode_snapshot,
    encode_snapshot,
    make_state,
    read_state,
    validate_format_version,
    write_state,
)
from amlbase.features.gfp.stream.stream_input import LEGACY_KEY_NAMES, StreamInput, parse_table, to_table
from amlbase.features.gfp.stream.streaming_graph import NO_OUTPUT, StreamingGraph
from amlbase.features.gfp.stream.time_gaps import TimeGapLog
from amlbase.features.gfp_settings import (
    DEFAULT_GFP_PARAMS,
    TIME_COLUMN,
    GfpSettings,
    get_input_column_name,
    validate_view,
)
from amlbase.ledger import HOUR

SNAP_ML_WINDOW_HOURS = {"fan": 12, "degree": 12, "scatter-gather": 120, "temp-cycle": 480, "lc-cycle": 240}
SNAP_ML_DEFAULTS: dict[str, Any] = {
    "num_threads": 12,
    "time_window": -1,
    "max_no_edges": -1,
    "vertex_stats": True,
    "vertex_stats_tw": 480 * HOUR,
    "vertex_stats_cols": [TIME_COLUMN],
    "vertex_stats_feats": DEFAULT_GFP_PARAMS["vertex_stats_feats"],
    **{family: family == "fan" for family in SNAP_ML_WINDOW_HOURS},
    **{f"{family}_tw": hours * HOUR for family, hours in SNAP_ML_WINDOW_HOURS.items()},
    **{f"{family}_bins": list(range(2, 31)) for family in SNAP_ML_WINDOW_HOURS},
    "lc-cycle_bins": list(range(2, 11)),
    "lc-cycle_len": 10,
}
STREAM_ONLY_PARAMS = ("view", "device")  # they are not part of `GfpSettings`
SINGLE_ROW_ORDER = np.zeros(1, np.int32)


class GraphFeaturePreprocessor(TransformerMixin, BaseEstimator):
    """Keeps a graph of recent edges, and appends each new edge's pattern counts and vertex statistics to its row.

    The input is an array or a DataFrame whose first columns are edge id, payer, payee and time. Every method that takes
    edges also inserts them, and raises AmlbaseError for invalid edges before it changes the graph.

    The parameters and their defaults are Snap ML's. `get_params` lists these additional ones once they are set:

    - `view`: "published" gives Snap ML's values. With "past", a row sees only itself and strictly earlier rows.
    - `device`: "auto", "cpu" or "cuda", for calls with very many rows.
    - `batch_size`: split each call that returns features into batches of this many rows.
    - `cycle_work_limit` and `search_width`, as in `gfp_signals`.
    """

    def __init__(self, **params: Any) -> None:
        self._lock = threading.Lock()  # the compiled code releases the GIL, and is not thread-safe
        self.params = copy.deepcopy(SNAP_ML_DEFAULTS)
        self.set_params(params)

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """Return a copy of the parameters. `deep` has no effect."""
        return copy.deepcopy(self.params)

    def set_params(self, params: Mapping[str, Any] | None = None, **keyword_params: Any) -> Self:
        """Update the parameters and empty the graph.

        An unknown key raises KeyError, as in Snap ML, and an invalid value AmlbaseError. Neither changes anything.
        """
        values = self.params | copy.deepcopy({**(params or {}), **keyword_params})
        unknown_keys = values.keys() - {*SNAP_ML_DEFAULTS, *DEFAULT_GFP_PARAMS, *STREAM_ONLY_PARAMS}
        if unknown_keys:
            raise KeyError(f"Unsupported key: {min(unknown_keys, key=str)}")
        settings = GfpSettings.from_params({key: values[key] for key in values if key not in STREAM_ONLY_PARAMS})
        view = validate_view(values.get("view", "published"))
        choose_device(values.get("device", "auto"), row_count=0)  # raises if the device is unknown or unavailable
        with self._lock:
            self.params = values
            self._settings = settings
            self._is_past = view == "past"
            self._value_columns = np.array(settings.value_columns or [TIME_COLUMN])
            self._input_names: list[str] | None = None  # the column names, if the input is a DataFrame
            self._set_graph(None)
        return self

    def fit(self, features: Any, y: Any = None) -> Self:
        """Empty the graph, and insert the edges `features` in input order. `y` is ignored."""
        self._process_call(features, None, is_fit=True, is_scored=False)
        return self

    def partial_fit(self, features: Any, y: Any = None) -> Self:
        """Insert the edges `features` as one batch. `y` is ignored."""
        self._process_call(features, None, is_fit=False, is_scored=False)
        return self

    def transform(self, features_in: Any, batch_size: int | None = None) -> Any:
        """Insert the edges `features_in`, and return them with their features, as float64 or as a DataFrame for one.

        With `batch_size`, the result equals that of one call per `batch_size` rows.
        """
        return self._process_call(features_in, batch_size, is_fit=False, is_scored=True)

    def fit_transform(self, features_in: Any, y: Any = None, batch_size: int | None = None) -> Any:
        """Empty the graph and `transform`. The published view inserts the first batch twice, as Snap ML does."""
        return self._process_call(features_in, batch_size, is_fit=True, is_scored=True)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the names of the input columns and of the features. Raise NotFittedError if the first are unknown."""
        names = self._input_names if input_features is None else input_features
        if names is None:
            if self._graph is None:
                raise NotFittedError("The input columns are not known yet. Pass their names as input_features")
            names = [get_input_column_name(column) for column in range(self._graph.input_column_count)]
        return np.array([*names, *self._settings.columns], object)

    @property
    def late_rows(self) -> int:
        """The number of rows in the past view that were older than a row of an earlier call."""
        return self._graph.late_row_count if self._graph else 0

    def save(self, path: str | PathLike) -> None:
        """Write the parameters and the graph to `path`. Raise AmlbaseError if it holds anything but a saved state."""
        write_state(Path(path), self.__getstate__())

    @classmethod
    def load(cls, path: str | PathLike) -> Self:
        """Return a preprocessor that continues exactly as the saved one would. Raise AmlbaseError for a bad file."""
        preprocessor = cls.__new__(cls)
        preprocessor.__setstate__(read_state(Path(path)))
        return preprocessor

    def __getstate__(self) -> SavedStream:
        with self._lock:
            graph = self._graph
            header: dict[str, Any] = {
                "params": self.params,
                "input_names": self._input_names,
                "output": self._get_output_config(),
            }
            if graph is None:
                return make_state(header, {})
            header |= {"origin": graph.time_origin, "width": graph.input_column_count}
            gap_arrays = self._gap_log.to_arrays() if self._gap_log else {}
            return make_state(header, encode_snapshot(graph.take_snapshot()) | self._legacy_keys | gap_arrays)

    def __setstate__(self, state: SavedStream) -> None:
        header, arrays = state
        validate_format_version(header)
        GraphFeaturePreprocessor.__init__(self, **header["params"])
        self._input_names = header["input_names"]
        self._sklearn_output_config = header["output"]
        if "origin" not in header:  # it was saved without a graph
            return
        snapshot = decode_snapshot(arrays)
        self._set_graph(StreamingGraph(self._settings, self._is_past, header["width"], header["origin"], snapshot))
        if header["format"] == 1:
            arrays = {
                "legacy_ids": get_legacy_keys(snapshot.active.edges[:, EDGE_ID]),
                "legacy_accounts": get_legacy_keys(snapshot.account_keys),
            }
        elif self._gap_log:
            self._gap_log.load_arrays(arrays)
        self._legacy_keys = {name: arrays[name] for name in LEGACY_KEY_NAMES if len(arrays.get(name, ()))}

    def __sklearn_clone__(self) -> Self:
        clone = type(self)().set_params(self.params)
        return clone.set_output(transform=self._get_output_config().get("transform"))

    def __sklearn_is_fitted__(self) -> bool:
        return True  # `transform` also works on an empty graph

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        overrides = {
            key: value for key, value in self.params.items() if not np.array_equal(value, SNAP_ML_DEFAULTS.get(key, ()))
        }
        return f"{type(self).__name__}(**{overrides})" if overrides else f"{type(self).__name__}()"

    def _get_output_config(self) -> dict[str, Any]:
        """Return what scikit-learn's `set_output` has stored."""
        return getattr(self, "_sklearn_output_config", {})

    def _set_graph(self, graph: StreamingGraph | None) -> None:
        self._graph = graph
        self._gap_log = TimeGapLog(graph) if graph and graph.is_past else None
        self._legacy_keys = {}

    def _process_call(self, features: Any, batch_size: int | None, is_fit: bool, is_scored: bool) -> Any:
        """Validate and insert the edges. With `is_scored`, return them with their features in the input's type."""
        table = to_table(features)
        if batch_size is not None and (not isinstance(batch_size, Integral) or batch_size < 1):
            raise AmlbaseError(f"batch_size must be a positive integer, not {batch_size!r}")
        row_count, column_count = table.shape
        batch_size = min(int(batch_size or (is_scored and self.params.get("batch_size")) or row_count), row_count)
        with self._lock:
            names = _get_column_names(features) if is_fit else self._validate_columns(features, column_count)
            if row_count:
                out = self._insert_table(table, batch_size, is_fit, is_scored)
            else:
                if is_fit:
                    self._set_graph(None)
                out = np.zeros((0, column_count + len(self._settings.columns)))
            self._input_names = names
        if isinstance(table, np.ndarray) or not is_scored:
            return out
        feature_frame = pd.DataFrame(out[:, column_count:], table.index, list(self._settings.columns), copy=False)
        frame = pd.concat([table, feature_frame], axis=1)
        return frame if isinstance(features, pd.DataFrame) else frame.to_numpy(object)

    def _insert_table(
        self, table: np.ndarray | pd.DataFrame, batch_size: int, is_fit: bool, is_scored: bool
    ) -> np.ndarray:
        graph = None if is_fit else self._graph
        if graph is None:
            rows, time_origin = parse_table(table, self._value_columns, None, {})
            graph = StreamingGraph(self._settings, self._is_past, table.shape[1], time_origin)
            self._set_graph(graph)
        else:
            rows, _ = parse_table(table, self._value_columns, graph.time_origin, self._legacy_keys)
        insert_rows = partial(self._insert_rows, graph, batch_size, is_fit and not self._is_past, is_scored)
        return self._gap_log.add_rows(rows, insert_rows) if self._gap_log else insert_rows(rows)

    def _insert_rows(
        self, graph: StreamingGraph, batch_size: int, is_published_fit: bool, is_scored: bool, rows: StreamInput
    ) -> np.ndarray:
        """Insert `rows`, and return their output, or NO_OUTPUT without `is_scored`."""
        row_count, column_count = rows.table.shape
        if is_scored and is_large_batch(graph, rows):
            core_count = count_usable_cores()
            thread_count = min(self.params["num_threads"] or core_count, core_count)
            backend = get_backend(self.params.get("device", "auto"), thread_count, row_count)
            with translate_gpu_errors(backend.name, "computing the GFP features"):
                return transform_large_batch(graph, rows, batch_size, is_published_fit, backend)

        if is_published_fit:
            _insert_in_order(graph, rows, np.arange(batch_size, dtype=np.int32), batch_size, NO_OUTPUT)
            if not is_scored:
                return NO_OUTPUT
        out = NO_OUTPUT
        if is_scored:
            out = np.zeros((row_count, column_count + len(self._settings.columns)))
            out[:, :column_count] = rows.table
        if row_count == 1:
            order = SINGLE_ROW_ORDER
        elif self._is_past:
            order = np.lexsort((*rows.values[::-1], rows.time)).astype(np.int32)
        else:
            order = compute_insertion_order(get_backend("cpu", 1), rows.time, batch_size)
        _insert_in_order(graph, rows, order, batch_size, out)
        return out

    def _validate_columns(self, features: Any, column_count: int) -> list[str] | None:
        """Return the column names, if known. Columns are identified by index, so they must match the first call's."""
        names = _get_column_names(features)
        if self._graph and column_count != self._graph.input_column_count:
            raise AmlbaseError(
                f"These edges have {column_count} columns, but earlier edges had {self._graph.input_column_count}"
            )
        if names and self._input_names and names != self._input_names:
            raise AmlbaseError(f"These edges have the columns {names}, but earlier edges had {self._input_names}")
        return names or self._input_names


def _insert_in_order(
    graph: StreamingGraph, rows: StreamInput, order: np.ndarray, batch_size: int, out: np.ndarray
) -> None:
    vertices = graph.assign_vertices(rows.accounts, order)
    graph.insert_edges(NewEdges(rows.ids, vertices, rows.time, rows.values, order), batch_size, out)


def _get_column_names(features: Any) -> list[str] | None:
    return [str(name) for name in features.columns] if isinstance(features, pd.DataFrame) else None
