"""Brute-force reference of the `history` and `habits` columns, computed row by row from their definitions."""

import math
from functools import cache
from statistics import fmean, pvariance
from typing import NamedTuple

import numpy as np

from amlbase.features import GFP_COLUMNS
from support.reference_gfp import compute_reference_features

HOUR = 3_600
DAY = 24 * HOUR


class ReferenceRow(NamedTuple):
    src: int
    dst: int
    time: int
    value: float
    format: int

    @property
    def pair(self):
        return self.src, self.dst


def to_reference_rows(transactions):
    """Return a list with one ReferenceRow per transaction."""
    names = ("src", "dst", "time", "amount_paid", "payment_format")
    columns = (getattr(transactions, name).tolist() for name in names)
    return [ReferenceRow(*fields) for fields in zip(*columns, strict=True)]


def compute_reference_history(rows):
    """Return per row a dict of the `history` columns. The scheme columns are omitted where they are all zero."""
    row_columns = [compute_reference_activity(row, rows) for row in rows]
    new_pair_indices = [
        index for index, row in enumerate(rows) if row.src != row.dst and not row_columns[index]["pair_count"]
    ]
    scheme_columns = _iterate_scheme_columns([rows[index] for index in new_pair_indices])
    for index, columns in zip(new_pair_indices, scheme_columns, strict=True):
        row_columns[index] |= {f"scheme_{name}": value for name, value in columns.items()}
    return row_columns


def compute_reference_activity(row, rows):
    """Return a dict of the `history` columns of `row`, except the scheme columns."""
    earlier_rows = [other for other in rows if other.time < row.time]
    columns = {"value": row.value}
    for name, pair in (("pair", row.pair), ("reverse_pair", row.pair[::-1])):
        ages = [row.time - other.time for other in earlier_rows if other.pair == pair]
        columns[f"{name}_count"] = min(len(ages), 8)
        columns[f"{name}_age"] = min(max(ages, default=-1), 2 * DAY)
        columns[f"{name}_idle"] = min(min(ages, default=-1), 4 * DAY)
    for role, account, row_direction in (("payer", row.src, "out"), ("payee", row.dst, "in")):
        account_columns = _compute_account_columns(row, account, row_direction, earlier_rows)
        columns |= {f"{role}_{name}": value for name, value in account_columns.items()}
    return columns


def compute_reference_habits(row, rows):
    """Return a dict of the `habits` columns of `row`. Those that are -1 for lack of earlier rows are omitted."""
    earlier_rows = [other for other in rows if other.time < row.time]
    row_sets = {"pair": [other for other in earlier_rows if other.pair == row.pair]}
    for role, account in (("payer", row.src), ("payee", row.dst)):
        row_sets |= {f"{role}_{name}": subset for name, subset in _split_by_direction(earlier_rows, account).items()}
    columns = {}
    for prefix, subset in row_sets.items():
        if subset:
            statistics = _compute_habit_statistics(row, subset, pair_row_count=len(row_sets["pair"]))
            columns |= {f"{prefix}_{name}": value for name, value in statistics.items()}
    return columns


def _split_by_direction(rows, account):
    """Self-loops are in neither direction."""
    return {
        "out": [row for row in rows if row.src == account != row.dst],
        "in": [row for row in rows if row.dst == account != row.src],
    }


def _sum_last_values(rows):
    last_time = max(row.time for row in rows)
    return sum(row.value for row in rows if row.time == last_time)


def _compute_account_columns(row, account, row_direction, earlier_rows):
    def compute_weight(other, hours):
        return math.exp((other.time - row.time) / HOUR / hours)

    ages = [row.time - other.time for other in earlier_rows if account in other.pair]
    columns = {"age": min(max(ages, default=-1), 2 * DAY)}
    rows_by_direction = _split_by_direction(earlier_rows, account)
    for direction, subset in rows_by_direction.items():
        first_rows = {other.pair: other for other in sorted(subset, key=lambda other: -other.time)}.values()
        for hours in (6, 24, 96):
            columns[f"{direction}_count_{hours}h"] = sum(compute_weight(other, hours) for other in subset)
            columns[f"{direction}_value_{hours}h"] = sum(other.value * compute_weight(other, hours) for other in subset)
        columns[f"{direction}_new_partners_96h"] = sum(compute_weight(other, 96) for other in first_rows)
        columns[f"{direction}_partners"] = min(len(first_rows), 32)
        columns[f"{direction}_idle"] = min(min((row.time - other.time for other in subset), default=-1), 4 * DAY)
        columns[f"{direction}_format_share"] = fmean(other.format == row.format for other in subset) if subset else -1
    log_values = [math.log1p(other.value) for other in rows_by_direction[row_direction]]
    z_score = (math.log1p(row.value) - fmean(log_values)) / (pvariance(log_values) + 0.25) ** 0.5 if log_values else 0
    incoming_rows = rows_by_direction["in"]
    return columns | {
        "value_vs_habit": z_score,
        "value_vs_received": (1 + row.value) / (1 + columns["in_value_96h"]),
        "value_vs_last_received": (1 + row.value) / (1 + _sum_last_values(incoming_rows)) if incoming_rows else -1,
    }


def _iterate_scheme_columns(rows):
    rows = [row._replace(src=100 * row.src + row.format, dst=100 * row.dst + row.format) for row in rows]
    src, dst, time, value, _ = map(np.array, zip(*rows, strict=True))

    def compute_gfp_columns(time_divisor):
        features = compute_reference_features(src, dst, time / time_divisor, value, "past")
        return dict(zip(GFP_COLUMNS, features.T, strict=True))

    # The GFP reference has fixed windows of one day, and six hours for scatter-gathers. Dividing the times makes each
    # of them four days.
    gfp = compute_gfp_columns(4)
    scatter_gather_gfp = compute_gfp_columns(16)

    def find_predecessors(index):
        return np.flatnonzero((dst == src[index]) & (time >= time[index] - 4 * DAY) & (time < time[index]))

    @cache
    def compute_chain_length(index):
        return min(max((1 + compute_chain_length(other) for other in find_predecessors(index)), default=0), 4)

    for index in range(len(rows)):
        columns = {}
        for size in ("2", "3plus"):
            columns[f"scatter_gather_{size}"] = scatter_gather_gfp[f"scatter_gather_{size}"][index]
            columns[f"temporal_cycle_{size}"] = gfp[f"temporal_cycle_{size}"][index]
        for block in ("src_out", "src_in", "dst_out", "dst_in"):
            columns[f"{block}_fan"] = gfp[f"{block}_fan"][index]
            columns[f"{block}_time_mean"] = 4 * gfp[f"{block}_time_mean"][index]
            columns[f"{block}_amount_mean"] = gfp[f"{block}_amount_mean"][index]
        predecessors = find_predecessors(index)
        yield columns | {
            "chain": compute_chain_length(index),
            "feeder_fan_out": gfp["src_out_fan"][predecessors].mean() if len(predecessors) else 0,
            "value_vs_fed": (1 + value[index]) / (1 + value[predecessors].mean()) if len(predecessors) else 0,
        }


def _compute_habit_statistics(row, earlier_rows, pair_row_count):
    row_count = len(earlier_rows)
    values = [other.value for other in earlier_rows]
    times = [other.time for other in earlier_rows]
    log_values = [math.log1p(value) for value in values]
    reference_values = {
        "mean": fmean(values),
        "typical": math.expm1(fmean(log_values)),
        "smallest": min(values),
        "largest": max(values),
        "last": _sum_last_values(earlier_rows),
    }
    statistics = {
        **reference_values,
        **{f"value_vs_{name}": (1 + row.value) / (1 + value) for name, value in reference_values.items()},
        "spread": np.std(log_values),
        "wait": (row.time - min(times)) / row_count,
        "rows_per_time": row_count / len(set(times)),
        "new_partner_share": len({other.pair for other in earlier_rows}) / row_count,
        "pair_share": min(pair_row_count / row_count, 1),
    }
    for name, decay_rate in (("long", 16), ("medium", 64), ("short", 256)):
        statistics[f"burst_{name}"] = sum(math.exp((time - row.time) * decay_rate / DAY) for time in times)
    return statistics
