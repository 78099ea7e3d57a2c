"""The descriptions of the columns of the `history` and `habits` families and of the score aggregates.

See `descriptions.py` for the terms that they use.
"""

from collections.abc import Iterator
from fractions import Fraction

from amlbase.features.history.accounts import (
    LOG_VARIANCE_OFFSET,
    MAX_HISTORY_AGE,
    MAX_IDLE_TIME,
    MAX_PARTNER_COUNT,
    MAX_TIME_CONSTANT,
)
from amlbase.features.history.habits import BURST_TIME_CONSTANT, HABIT_COLUMNS
from amlbase.features.history.pairs import MAX_PAIR_ROW_COUNT
from amlbase.features.history.schemes import MAX_SCHEME_CHAIN_LENGTH, SCHEME_WINDOW
from amlbase.features.history.score_aggregates import (
    BURST_SCORE_WINDOW,
    LONG_SCORE_WINDOW,
    MAX_SCORED_CHAIN_LENGTH,
    SHAPE_WINDOW,
)
from amlbase.features.history.scored_lists import MAX_RECENT_ENTRY_COUNT, MIN_INDEXED_SCORE

NamedDescriptions = Iterator[tuple[str, str]]  # pairs of a column name and a sentence without its period

ENDPOINT_ROLES = ("payer", "payee")
DIRECTION_ADJECTIVES = {"out": "outgoing", "in": "incoming"}
DECAY_LEVEL_RATIO = 4
IF_NONE = "-1 if there are none"


def format_time_scales(count: float) -> str:
    """Return text such as `1 time scale`, `4 time scales` or `1/16 time scale`."""
    return f"{Fraction(count)} time scale{'s' if count > 1 else ''}"


def build_history_descriptions() -> dict[str, str]:
    """Return one sentence per column of `history`, `habits` and the score aggregates, except GFP's scheme columns."""
    groups = (
        _describe_pair_columns(),
        _describe_account_columns(),
        _describe_scheme_columns(),
        _describe_habit_columns(),
        _describe_score_list_columns(),
        _describe_score_chain_columns(),
    )
    return {name: f"{description}." for group in groups for name, description in group}


def _describe_decay(time_constant: float) -> str:
    return f"each weighted by exp(-age / T) with T = {format_time_scales(time_constant)}"


def _describe_pair_columns() -> NamedDescriptions:
    for prefix, direction in (("pair", "the payer to the payee"), ("reverse_pair", "the payee to the payer")):
        rows = f"earlier rows from {direction}"
        yield f"{prefix}_count", f"The number of {rows}, capped at {MAX_PAIR_ROW_COUNT}"
        for name, rank, cap in (("age", "first", MAX_HISTORY_AGE), ("idle", "last", MAX_IDLE_TIME)):
            limits = f"capped at {format_time_scales(cap)}; {IF_NONE}"
            yield f"{prefix}_{name}", f"The seconds since the {rank} of the {rows}, {limits}"


def _describe_account_columns() -> NamedDescriptions:
    yield "value", "The amount paid, converted to the most frequent currency at the training rows' median rates"
    for role, row_direction in zip(ENDPOINT_ROLES, DIRECTION_ADJECTIVES.values(), strict=True):
        for direction, adjective in DIRECTION_ADJECTIVES.items():
            rows = f"the {role}'s earlier {adjective} rows other than self-loops"
            statistics = _describe_direction_statistics(rows)
            yield from ((f"{role}_{direction}_{name}", description) for name, description in statistics.items())
        incoming_rows = f"the {role}'s earlier incoming rows other than self-loops"
        statistics = {
            "age": (
                f"The seconds since the first of the {role}'s earlier rows in either direction, self-loops included, "
                f"capped at {format_time_scales(MAX_HISTORY_AGE)}; {IF_NONE}"
            ),
            "value_vs_habit": (
                f"The z-score of log(1 + value) among the {role}'s earlier {row_direction} rows other than self-loops, "
                f"with {LOG_VARIANCE_OFFSET} added to the variance; 0 if there are none"
            ),
            "value_vs_received": (
                f"(1 + value) / (1 + x), where x is the sum of the values of {incoming_rows}, "
                f"{_describe_decay(MAX_TIME_CONSTANT)}"
            ),
            "value_vs_last_received": (
                f"(1 + value) / (1 + x), where x is the sum of the values at the last timestamp of {incoming_rows}; "
                f"{IF_NONE}"
            ),
        }
        yield from ((f"{role}_{name}", description) for name, description in statistics.items())


def _describe_direction_statistics(rows: str) -> dict[str, str]:
    statistics = {
        "new_partners_96h": (
            f"The number of {rows} that were the first of their pair, {_describe_decay(MAX_TIME_CONSTANT)}"
        ),
        "partners": f"The number of distinct counterparties in {rows}, capped at {MAX_PARTNER_COUNT}",
        "idle": f"The seconds since the last of {rows}, capped at {format_time_scales(MAX_IDLE_TIME)}; {IF_NONE}",
        "format_share": f"The fraction of {rows} that have this row's payment format; {IF_NONE}",
    }
    for level, suffix in enumerate(("96h", "24h", "6h")):
        decay = _describe_decay(MAX_TIME_CONSTANT / DECAY_LEVEL_RATIO**level)
        statistics[f"count_{suffix}"] = f"The number of {rows}, {decay}"
        statistics[f"value_{suffix}"] = f"The sum of the values of {rows}, {decay}"
    return statistics


def _describe_scheme_columns() -> NamedDescriptions:
    window = format_time_scales(SCHEME_WINDOW)
    predecessors = f"the payer's incoming new-pair rows of this format in [t - {window}, t)"
    default = "0 if there are none or this is not a new-pair row"
    yield (
        "scheme_chain",
        f"The length, capped at {MAX_SCHEME_CHAIN_LENGTH}, of the longest path of new-pair rows of this format that "
        f"leads to the payer, in which each row precedes the next, and the last one this row, by at most {window}; "
        f"{default}",
    )
    yield "scheme_feeder_fan_out", f"The mean `scheme_src_out_fan` of {predecessors}; {default}"
    yield "scheme_value_vs_fed", f"(1 + value) / (1 + x), where x is the mean value of {predecessors}; {default}"


def _describe_habit_columns() -> NamedDescriptions:
    row_sets = {"pair": "all earlier rows from the payer to the payee"}
    for role in ENDPOINT_ROLES:
        for direction, adjective in DIRECTION_ADJECTIVES.items():
            row_sets[f"{role}_{direction}"] = f"all the {role}'s earlier {adjective} rows other than self-loops"
    for prefix, rows in row_sets.items():
        for name, description in _describe_habit_statistics(rows).items():
            if f"{prefix}_{name}" in HABIT_COLUMNS:
                yield f"{prefix}_{name}", f"{description}; {IF_NONE}"


def _describe_habit_statistics(rows: str) -> dict[str, str]:
    reference_values = {
        "mean": f"mean value of {rows}",
        "typical": f"geometric mean of 1 + value, minus 1, over {rows}",
        "smallest": f"minimum value of {rows}",
        "largest": f"maximum value of {rows}",
        "last": f"sum of the values at the last timestamp of {rows}",
    }
    statistics = {
        "spread": f"The population standard deviation of log(1 + value) over {rows}",
        "wait": f"The seconds since the first of {rows}, divided by their number",
        "rows_per_time": f"The number of {rows}, divided by the number of their distinct timestamps",
        "new_partner_share": f"The number of distinct counterparties in {rows}, divided by the number of those rows",
        "pair_share": f"The number of the pair's earlier rows, divided by the number of {rows}, capped at 1",
    }
    for name, reference_value in reference_values.items():
        statistics[name] = f"The {reference_value}"
        statistics[f"value_vs_{name}"] = f"(1 + value) / (1 + x), where x is the {reference_value}"
    for level, suffix in enumerate(("long", "medium", "short")):
        decay = _describe_decay(BURST_TIME_CONSTANT / DECAY_LEVEL_RATIO**level)
        statistics[f"burst_{suffix}"] = f"The number of {rows}, {decay}"
    return statistics


def _describe_scored_rows(rows: str, window: float) -> str:
    return f"{rows} in [t - {format_time_scales(window)}, t) that score at least {MIN_INDEXED_SCORE}"


def _describe_recent_scored_rows(rows: str, window: float) -> str:
    return f"the last {MAX_RECENT_ENTRY_COUNT} of {_describe_scored_rows(rows, window)}"


def _describe_score_list_columns() -> NamedDescriptions:
    yield "first_stage_score", "The first-stage model's score of the row itself, from 0 to 1"
    sum_windows = {f"{window}d": window for window in (1, SHAPE_WINDOW, LONG_SCORE_WINDOW)}
    for role in ENDPOINT_ROLES:
        for direction, adjective in DIRECTION_ADJECTIVES.items():
            prefix = f"{role}_{direction}"
            rows = f"the {role}'s {adjective} rows"
            for suffix, window in (*sum_windows.items(), ("burst", BURST_SCORE_WINDOW)):
                yield f"{prefix}_suspicion_{suffix}", f"The sum of the scores of {_describe_scored_rows(rows, window)}"
            long_rows = _describe_recent_scored_rows(rows, LONG_SCORE_WINDOW)
            yield f"{prefix}_top_score", f"The highest score among {long_rows}; 0 if there are none"
            recent_rows = _describe_recent_scored_rows(rows, SHAPE_WINDOW)
            yield f"{prefix}_suspects_age", f"The seconds since the oldest of {recent_rows}; {IF_NONE}"
            yield f"{prefix}_suspects_idle", f"The seconds since the newest of {recent_rows}; {IF_NONE}"
            for name, neighbor_adjective in (("paid", "outgoing"), ("received", "incoming")):
                yield (
                    f"{prefix}_partners_{name}",
                    f"The score-weighted mean, over {recent_rows}, of the sum of the scores of the counterparty's "
                    f"other such {neighbor_adjective} rows; {IF_NONE}",
                )
    recent_payments = _describe_recent_scored_rows("the payer's outgoing rows", LONG_SCORE_WINDOW)
    yield "pair_suspicion", f"The sum of the scores of the rows to the payee among {recent_payments}"
    yield (
        "both_ends_top_score",
        "The minimum, over the payer and the payee, of the larger of the account's two `top_score` columns",
    )


def _describe_score_chain_columns() -> NamedDescriptions:
    chain = "the chain of `suspect_chain`"
    recent_receipts = _describe_recent_scored_rows("the payee's incoming rows", SHAPE_WINDOW)
    descriptions = {
        "suspect_chain": (
            f"The length, capped at {MAX_SCORED_CHAIN_LENGTH}, of the chain that leads back from the payer through "
            "each account's last strictly earlier incoming row among "
            f"{_describe_scored_rows('the rows', SHAPE_WINDOW)}, and ends where that row is missing or tied in "
            "time and score"
        ),
        "suspect_chain_age": f"The seconds since the oldest row of {chain}; -1 if it is empty",
        "suspect_chain_value_ratio": (
            f"(1 + value) / (1 + x), where x is the value of the oldest row of {chain}; -1 if it is empty"
        ),
        "suspect_chain_head_paid": (
            f"The sum of the scores of {_describe_scored_rows('the outgoing rows', SHAPE_WINDOW)}, for the payer of "
            f"the oldest row of {chain}; -1 if it is empty"
        ),
        "suspect_ring": (
            f"The length of the shortest cycle that this row closes with {chain}; 0 if the payee pays none of its rows"
        ),
        "suspect_gatherers": (
            f"The number of rows, among {recent_receipts}, from another payer whose last such incoming row comes from "
            "the same account as that of this row's payer"
        ),
    }
    yield from descriptions.items()
