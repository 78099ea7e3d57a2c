"""The edge attributes of the account graph: amount, currency, format, time, port numbers and the pair's rows."""

from functools import partial

import numpy as np

from amlbase.core.backend import Array, to_int64
from amlbase.features.encoding import Encoding
from amlbase.features.gfp_settings import MAX_SECONDS
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.features.temporal_index import (
    NO_REVERSE_PAIR,
    AdjacencyLists,
    build_lists,
    count_earlier_entries,
    find_first_tie,
    find_reverse_pairs,
    get_first_rows,
    get_row_vertices,
    sort_rows,
)
from amlbase.ledger import DAY

MAX_FORMAT_COUNT = 16
MAX_PAIR_ATTRIBUTE_COUNT = 8  # without a cap, a count of the pair's rows would reveal the date
# Caps on a gap, in time scales. Training has many gaps of these lengths, and longer ones would reveal the date.
MAX_GAP_WITH_RECURRENCE = 2
MAX_GAP_WITHOUT_RECURRENCE = 4

EdgeAttributes = dict[str, Array]  # by column name, one value per row


def compute_edge_attributes(
    index: TransactionIndex,
    encoding: Encoding,
    view: str,
    ports: bool,
    recurrence: bool,
    time_scale: int = DAY,
    absolute_time: bool = False,
    pair_attributes: bool = False,
) -> EdgeAttributes:
    """Return the attributes of every row, on the backend's device.

    Args:
        index: An index in time order, so that rows of one timestamp are hidden from each other.
        encoding: The category codes and exchange rates.
        view: The past view gets the gaps since earlier rows. Only the published view gets the time.
        ports: Whether to add the port numbers.
        recurrence: Whether the past view's gaps are those of `compute_recurrence_columns`.
        time_scale: The time scale in seconds.
        absolute_time: Whether the published view's time is in seconds since the first row, instead of its quantile.
        pair_attributes: Whether to add the columns that describe the row's pair of accounts.
    """
    backend = index.backend
    attributes = {
        "log_value": backend.xp.log1p(encoding.convert_amounts(index.rows, backend)).astype(np.float32),
        "receiving_currency": encoding.encode_category(index.rows, "receiving_currency", backend),
    }
    format_codes = encoding.encode_category(index.rows, "payment_format", backend)
    for code, name in enumerate(encoding.categories["payment_format"][:MAX_FORMAT_COUNT]):
        attributes[f"format_{name}"] = format_codes == code
    if view != "past":
        attributes["time"] = index.time if absolute_time else _compute_time_quantiles(index)
    elif recurrence:
        attributes |= compute_recurrence_columns(index, time_scale)
    else:
        max_gap = MAX_GAP_WITHOUT_RECURRENCE
        attributes |= _compute_gaps(index, time_scale, max_gap=max_gap, first_row_gap=max_gap)
    if pair_attributes:
        attributes |= _compute_pair_attributes(index, view, time_scale)
    if ports:
        attributes |= _compute_port_numbers(index)
    return attributes


def compute_recurrence_columns(index: TransactionIndex, time_scale: int = DAY) -> EdgeAttributes:
    """Return the gaps since the payer last paid, the payee was last paid and the pair's last row, with indicators.

    A first payment has a gap of 0 and sets `*_is_new`. With the maximum gap it would resemble a weekly payment.
    """
    gaps = _compute_gaps(index, time_scale, max_gap=MAX_GAP_WITH_RECURRENCE, first_row_gap=0)
    return gaps | {name.replace("_gap", "_is_new"): gap == 0 for name, gap in gaps.items()}


def _compute_pair_attributes(index: TransactionIndex, view: str, time_scale: int) -> EdgeAttributes:
    """Return the pair's row counts, the cycles of one and two edges that ego ids would reveal, and a currency flag."""
    backend = index.backend
    xp = backend.xp
    pairs = index.pairs
    row_pairs = get_row_vertices(backend, pairs)
    reverse_pairs = find_reverse_pairs(backend, index.dst, index.src, pairs).take(row_pairs)
    is_self_loop = index.src == index.dst
    has_reverse_pair = (reverse_pairs != NO_REVERSE_PAIR) & ~is_self_loop
    earlier_counts = count_earlier_entries(backend, pairs)
    counts = {"pair_earlier_count": earlier_counts}
    attributes = {
        "is_self_loop": is_self_loop,
        "is_cross_currency": backend.to_device(index.rows.payment_currency != index.rows.receiving_currency),
    }
    if view == "past":
        has_reverse_pair &= pairs.time.take(pairs.start.take(xp.maximum(reverse_pairs, 0))) < index.time
    else:
        counts["pair_later_count"] = xp.diff(pairs.start).take(row_pairs) - earlier_counts - 1  # with the row's ties
        attributes |= compute_recurrence_columns(index, time_scale)
    for name, values in counts.items():
        attributes[name] = xp.log1p(xp.minimum(values, MAX_PAIR_ATTRIBUTE_COUNT).astype(np.float32))
    return attributes | {"has_reverse_pair": has_reverse_pair}


def _compute_time_quantiles(index: TransactionIndex) -> Array:
    """Return the fraction of rows that are strictly earlier. Unlike seconds, it has the same range in every graph."""
    sorted_times = sort_rows(index.backend, index.time)[0]
    return (index.backend.xp.searchsorted(sorted_times, index.time) / len(sorted_times)).astype(np.float32)


def _compute_port_numbers(index: TransactionIndex) -> EdgeAttributes:
    """Return log(1 + n), where n counts the neighbors that an endpoint had strictly before the pair's first row."""
    backend = index.backend
    xp = backend.xp
    pairs = index.pairs
    first_rows = get_first_rows(pairs)
    first_times = pairs.time.take(pairs.start[:-1])
    pairs_by_time = sort_rows(backend, first_times)[1]

    def compute_ports(accounts: Array) -> Array:
        vertex, position = sort_rows(backend, accounts.take(first_rows), pairs_by_time)
        neighbor_counts = count_earlier_entries(backend, build_lists(backend, vertex, position, first_times))
        pair_ports = xp.log1p(neighbor_counts.astype(np.float64)).astype(np.float32)
        row_ports = xp.empty(len(accounts), np.float32)
        backend.launch_kernel(_broadcast_to_row, len(row_ports), pairs, pair_ports, row_ports)
        return row_ports

    payer_ports, payee_ports = backend.run_concurrently(
        partial(compute_ports, index.src), partial(compute_ports, index.dst), row_count=len(index.time)
    )
    return {"payer_port": payer_ports, "payee_port": payee_ports}


def _compute_gaps(index: TransactionIndex, time_scale: int, max_gap: int, first_row_gap: int) -> EdgeAttributes:
    """Return log(1 + minutes) since each list's latest strictly earlier row. A minute is 1/1,440 of the time scale.

    `max_gap` caps the gaps, and `first_row_gap` is that of a row without an earlier one. Both are in time scales.
    """
    backend = index.backend
    max_seconds = min(max_gap * time_scale, MAX_SECONDS)
    first_row_seconds = min(first_row_gap * time_scale, MAX_SECONDS)

    def compute_log_gaps(lists: AdjacencyLists) -> Array:
        seconds = backend.xp.empty(len(lists.position), np.int32)
        backend.launch_kernel(_write_gap, len(seconds), lists, max_seconds, first_row_seconds, seconds)
        return backend.xp.log1p(seconds / (60 * time_scale / DAY)).astype(np.float32)

    lists_by_column = {"payer_gap": index.outgoing, "payee_gap": index.incoming, "pair_gap": index.pairs}
    jobs = [partial(compute_log_gaps, lists) for lists in lists_by_column.values()]
    return dict(zip(lists_by_column, backend.run_concurrently(*jobs, row_count=len(index.time)), strict=True))


def _write_gap(entry: int, lists: AdjacencyLists, max_seconds: int, first_row_seconds: int, seconds: Array) -> None:
    previous_entry = find_first_tie(lists, entry) - 1
    if previous_entry >= lists.start[lists.vertex[entry]]:
        seconds[lists.position[entry]] = min(to_int64(lists.time[entry]) - lists.time[previous_entry], max_seconds)
    else:
        seconds[lists.position[entry]] = first_row_seconds


def _broadcast_to_row(entry: int, lists: AdjacencyLists, vertex_values: Array, row_values: Array) -> None:
    row_values[lists.position[entry]] = vertex_values[lists.vertex[entry]]
