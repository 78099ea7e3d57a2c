"""The GFP parameters under Snap ML's names: their defaults, their validation, and the output columns they select."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import DAY, HOUR

VIEWS = ("past", "published")
MAX_INT32 = 2**31 - 1
MAX_SECONDS = MAX_INT32  # the longest time span that int32 timestamps hold
MAX_GFP_WINDOW = 2**39  # 17 years of milliseconds
MAX_GFP_BATCH_SIZE = 8_192
MAX_PATTERN_BINS = 127
# Snap ML's name for each pattern family, and the prefixes of its output columns.
PATTERN_FAMILIES = {
    "fan": ("fan_in", "fan_out"),
    "degree": ("degree_in", "degree_out"),
    "scatter-gather": ("scatter_gather",),
    "temp-cycle": ("temporal_cycle",),
    "lc-cycle": ("cycle",),
}
# In the order of Snap ML's vertex_stats_feats. Those from MEAN on are computed per input column.
VERTEX_STATISTICS = ("fan", "degree", "ratio", "mean", "sum", "min", "max", "median", "var", "skew", "kurt")
FAN, DEGREE, RATIO, MEAN, SUM, MIN, MAX, MEDIAN, VARIANCE, SKEW, KURTOSIS = range(len(VERTEX_STATISTICS))
# The output has one block of vertex statistics per endpoint and edge direction.
STATISTIC_BLOCKS = ("src_out", "src_in", "dst_out", "dst_in")
# Snap ML's input columns, which vertex_stats_cols indexes. Extra columns follow them.
SNAP_ML_COLUMNS = ("id", "src", "dst", "time", "amount")
ID_COLUMN, SRC_COLUMN, DST_COLUMN, TIME_COLUMN, AMOUNT_COLUMN = range(len(SNAP_ML_COLUMNS))
# In seconds, at a time scale of one day.
PAPER_WINDOWS = {
    "time_window": DAY,
    "vertex_stats_tw": 20 * DAY,
    **{f"{family}_tw": DAY for family in PATTERN_FAMILIES},
    "scatter-gather_tw": 6 * HOUR,
}
# A window that is None is the one in PAPER_WINDOWS, scaled by the time scale.
DEFAULT_GFP_PARAMS: dict[str, Any] = {
    "batch_size": 128,
    "max_no_edges": -1,
    "vertex_stats": True,
    "vertex_stats_cols": [TIME_COLUMN, AMOUNT_COLUMN],
    "vertex_stats_feats": [FAN, DEGREE, RATIO, MEAN, SUM, VARIANCE, SKEW, KURTOSIS],
    **dict.fromkeys(PATTERN_FAMILIES, True),
    **dict.fromkeys(PAPER_WINDOWS),
    **{f"{family}_bins": [2, 3] for family in PATTERN_FAMILIES},
    "lc-cycle_bins": list(range(2, 11)),
    "lc-cycle_len": 10,
    "cycle_work_limit": 20_000_000,
    "search_width": 1_024,
}
# Inclusive. Integer parameters that are not listed lie in [1, MAX_GFP_WINDOW].
GFP_PARAM_BOUNDS = {
    "batch_size": (1, MAX_GFP_BATCH_SIZE),
    "max_no_edges": (1, MAX_INT32),
    "vertex_stats_cols": (0, 9_999),
    "vertex_stats_feats": (0, KURTOSIS),
    "lc-cycle_len": (2, MAX_INT32),
    "cycle_work_limit": (1, 10**15),
    "num_threads": (1, MAX_INT32),
}


@dataclass(frozen=True)
class PatternFamily:
    """The settings of one pattern family. The field names are hashed into cache keys."""

    window: int
    bins: tuple[int, ...]  # the minimum pattern size of each bin; the last bin has no maximum
    column: int  # the family's first output column


@dataclass(frozen=True)
class GfpSettings:
    """Validated GFP parameters, and the output layout that follows from them.

    Windows are in the unit of the timestamps. The field names are hashed into cache keys.
    """

    batch_size: int
    time_window: int  # the window of the vertex statistics
    statistics_window: int  # the window of the moments (mean to kurtosis), if it is shorter than time_window
    statistics_column: int  # the first output column of the vertex statistics; -1 if they are disabled
    families: dict[str, PatternFamily]  # the enabled pattern families
    cycle_length: int  # the maximum length of a length-constrained cycle
    cycle_work_limit: int
    columns: tuple[str, ...]  # the names of the output columns
    queue_window: int  # the age at which the published view evicts an edge
    search_width: int  # the maximum number of paths of one length that the past view follows for a row
    max_edges: int  # -1 for no limit
    statistics: tuple[int, ...]  # indices into VERTEX_STATISTICS
    statistic_columns: tuple[int, ...]  # the input columns whose statistics are computed

    @classmethod
    def from_params(cls, params: Mapping[str, Any] | None = None, time_scale: int = DAY) -> "GfpSettings":
        """Build the settings from the arguments of `complete_params`. Raise AmlbaseError if they are invalid."""
        values = complete_params(params, time_scale)
        families, pattern_columns = _build_pattern_families(values)
        statistics = tuple(values["vertex_stats_feats"]) if values["vertex_stats"] else ()
        statistic_columns = tuple(values["vertex_stats_cols"]) if max(statistics, default=0) >= MEAN else ()
        block_names = [_format_statistic(*pair) for pair in _list_block_columns(statistics, statistic_columns)]
        columns = (*pattern_columns, *(f"{block}_{name}" for block in STATISTIC_BLOCKS for name in block_names))
        if not columns:
            raise AmlbaseError("The GFP settings disable every feature. Enable a pattern family or vertex_stats")

        max_pattern_window = max((family.window for family in families.values()), default=-1)
        time_window = max_pattern_window if values["time_window"] == -1 else values["time_window"]
        if time_window == -1:
            raise AmlbaseError("time_window=-1 selects the longest pattern window, but every pattern is disabled")
        # Snap ML truncates every pattern window to time_window, so the default must cover them all.
        is_time_window_unset = (params or {}).get("time_window") is None
        return cls(
            batch_size=values["batch_size"],
            time_window=time_window,
            statistics_window=values["vertex_stats_tw"] if block_names else max(values["vertex_stats_tw"], time_window),
            statistics_column=len(pattern_columns) if block_names else -1,
            families=families,
            cycle_length=values["lc-cycle_len"],
            cycle_work_limit=values["cycle_work_limit"],
            columns=columns,
            queue_window=max(time_window, max_pattern_window) if is_time_window_unset else time_window,
            search_width=values["search_width"],
            max_edges=values["max_no_edges"],
            statistics=statistics,
            statistic_columns=statistic_columns,
        )

    @property
    def max_past_window(self) -> int:
        """The longest window of the past view, in which `time_window` truncates no pattern window."""
        return max([self.time_window, *(family.window for family in self.families.values())])

    @property
    def value_columns(self) -> tuple[int, ...]:
        """The `statistic_columns` other than the time."""
        return tuple(column for column in self.statistic_columns if column != TIME_COLUMN)

    @property
    def stored_value_count(self) -> int:
        """The number of values that the kernels store per edge, which is at least 1."""
        return max(len(self.value_columns), 1)

    @property
    def needs_extra_columns(self) -> bool:
        """Whether the statistics read an input column other than the time and the amount."""
        return self.value_columns not in ((), (AMOUNT_COLUMN,))

    @property
    def has_order_statistics(self) -> bool:
        """Whether the output has a minimum, a maximum or a median."""
        return bool(self.statistic_columns and {MIN, MAX, MEDIAN} & set(self.statistics))

    @property
    def statistic_offsets(self) -> np.ndarray:
        """The offset of each statistic within a block of output columns, or -1 if it is not selected.

        The shape is (1 + stored_value_count, len(VERTEX_STATISTICS)). Row 0 is for the time, and also holds fan,
        degree and ratio. The other rows are for the `value_columns`.
        """
        offsets = np.full((1 + self.stored_value_count, len(VERTEX_STATISTICS)), -1, np.int32)
        for offset, (column, statistic) in enumerate(_list_block_columns(self.statistics, self.statistic_columns)):
            offsets[0 if column == TIME_COLUMN else 1 + self.value_columns.index(column), statistic] = offset
        return offsets

    @property
    def count_column_indices(self) -> list[int]:
        """The indices of the output columns that hold integer counts, which are exact on every device."""
        return [
            index
            for index, name in enumerate(self.columns)
            if not name.startswith(STATISTIC_BLOCKS) or name.endswith(("_fan", "_degree"))
        ]

    def shift_columns(self, column_count: int) -> "GfpSettings":
        """Return the settings for an output matrix in which `column_count` other columns precede the features."""
        families = {
            name: replace(family, column=family.column + column_count) for name, family in self.families.items()
        }
        statistics_column = self.statistics_column + column_count if self.statistics_column >= 0 else -1
        return replace(self, families=families, statistics_column=statistics_column)


def complete_params(params: Mapping[str, Any] | None = None, time_scale: int = DAY) -> dict[str, Any]:
    """Return a value for every key of DEFAULT_GFP_PARAMS. Raise AmlbaseError for an invalid key or value.

    Windows that `params` does not set are those of the papers, multiplied by `time_scale / DAY`.
    """
    validated = {name: _validate_param(name, value) for name, value in (params or {}).items()}
    overrides = {name: value for name, value in validated.items() if value is not None and name in DEFAULT_GFP_PARAMS}
    scaled_windows = {
        name: min(max(window * time_scale // DAY, 1), MAX_GFP_WINDOW) for name, window in PAPER_WINDOWS.items()
    }
    values = DEFAULT_GFP_PARAMS | scaled_windows | overrides
    if "vertex_stats_tw" not in overrides:
        pattern_windows = [values[f"{family}_tw"] for family in PATTERN_FAMILIES if values[family]]
        values["vertex_stats_tw"] = max([values["vertex_stats_tw"], values["time_window"], *pattern_windows])
    return values


def validate_view(view: str) -> str:
    """Return `view`, or raise AmlbaseError if it is not in VIEWS."""
    if view not in VIEWS:
        raise AmlbaseError(f"view={view} is not one of {', '.join(VIEWS)}")
    return view


def get_input_column_name(column: int) -> str:
    """Return the name of the input column with this index, such as "amount" for 4 and "column5" for 5."""
    return SNAP_ML_COLUMNS[column] if column < len(SNAP_ML_COLUMNS) else f"column{column}"


def _validate_param(name: str, value: Any) -> Any:
    """Return `value` in its canonical form, or raise AmlbaseError."""
    if name not in DEFAULT_GFP_PARAMS and name != "num_threads":
        raise AmlbaseError(f"{name!r} is not a GFP setting. The settings are {', '.join(DEFAULT_GFP_PARAMS)}")
    default = DEFAULT_GFP_PARAMS.get(name)
    if value is None and default is None:
        return None
    if isinstance(default, bool):
        if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
            raise AmlbaseError(f"The GFP setting {name} must be true or false, not {value!r}")
        return bool(value)
    if name.endswith("_bins"):
        sizes = [_validate_integer(name, size, 2, MAX_INT32 - 1) for size in value] if hasattr(value, "__len__") else []
        if not 0 < len(sizes) <= MAX_PATTERN_BINS or sizes != sorted(set(sizes)):
            raise AmlbaseError(
                f"The GFP setting {name} must list 1 to {MAX_PATTERN_BINS} strictly increasing sizes, not {value!r}"
            )
        return sizes
    if isinstance(default, list):
        if not hasattr(value, "__len__"):
            raise AmlbaseError(f"The GFP setting {name} must be a list, not {value!r}")
        return sorted({_validate_integer(name, item, *GFP_PARAM_BOUNDS[name]) for item in value})
    if name in ("time_window", "max_no_edges") and isinstance(value, Integral) and value < 0:
        return -1
    return _validate_integer(name, value, *GFP_PARAM_BOUNDS.get(name, (1, MAX_GFP_WINDOW)))


def _validate_integer(name: str, value: Any, min_value: int, max_value: int) -> int:
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_integer or isinstance(value, bool) or not min_value <= int(value) <= max_value:
        raise AmlbaseError(f"The GFP setting {name} takes integers from {min_value} to {max_value:,}, not {value!r}")
    return int(value)


def _build_pattern_families(values: Mapping[str, Any]) -> tuple[dict[str, PatternFamily], list[str]]:
    """Return the enabled families and the names of their output columns."""
    families = {}
    columns: list[str] = []
    for name, prefixes in PATTERN_FAMILIES.items():
        if not values[name]:
            continue
        # Snap ML specifies each bin by its maximum size, and its last bin also counts all larger patterns.
        bins = (2, *(size + 1 for size in values[f"{name}_bins"][:-1]))
        families[name] = PatternFamily(window=values[f"{name}_tw"], bins=bins, column=len(columns))
        max_size = values["lc-cycle_len"] if name == "lc-cycle" else None
        columns += [f"{prefix}_{label}" for prefix in prefixes for label in _format_bin_labels(bins, max_size)]
    return families, columns


def _format_bin_labels(bins: tuple[int, ...], max_size: int | None) -> list[str]:
    bounded_labels = [f"{low}" if high == low + 1 else f"{low}to{high - 1}" for low, high in pairwise(bins)]
    return [*bounded_labels, f"{bins[-1]}" if bins[-1] == max_size else f"{bins[-1]}plus"]


def _list_block_columns(statistics: tuple[int, ...], input_columns: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return (input column, statistic) for each output column of a block. Fan, degree and ratio use the time's."""
    counts = [(TIME_COLUMN, statistic) for statistic in statistics if statistic < MEAN]
    return counts + [(column, statistic) for column in input_columns for statistic in statistics if statistic >= MEAN]


def _format_statistic(input_column: int, statistic: int) -> str:
    name = VERTEX_STATISTICS[statistic]
    return name if statistic < MEAN else f"{get_input_column_name(input_column)}_{name}"


GFP_COLUMNS = GfpSettings.from_params().columns
