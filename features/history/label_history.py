"""The `label_history` family: the matured labels of a row's accounts, of their pair and of their neighbors.

A label matures `label_delay` after its row, and at least one second after it. Each list here holds events, dated one
second before they become visible, so that a row at time t sees exactly those before t.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.core.checksums import compute_array_digest
from amlbase.features.edges import convert_time_column
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.flagged_lists import NO_HISTORY, choose_history_backend, compute_fractions
from amlbase.features.history.totals import split_output_blocks
from amlbase.features.temporal_index import (
    AdjacencyLists,
    build_lists,
    find_windows,
    get_first_rows,
    get_row_vertices,
    sort_pairs,
    sort_rows,
)
from amlbase.ledger import UNLABELED, Transactions

LABEL_HISTORY = "label_history"
# In time scales, by column suffix. The suffixes are the durations at a time scale of one day.
LABEL_WINDOWS = {"6h": 1 / 4, "1d": 1, "4d": 4, "16d": 16}
MAX_LABEL_WINDOW = max(LABEL_WINDOWS.values())
NEIGHBOR_WINDOW_NAMES = ("4d", "16d")
UNBOUNDED_WINDOW = 1 << 40  # in seconds
ACCOUNT_LABEL_STATISTICS = (
    *(f"{name}_{window}" for window in LABEL_WINDOWS for name in ("positives", "positive_rate")),
    "positive_rate",
    "positive_idle",
    *(f"positive_partners_{window}" for window in NEIGHBOR_WINDOW_NAMES),
    "positive_partner_share",
)
LABEL_HISTORY_COLUMNS = (
    *(f"label_{endpoint}_{name}" for endpoint in ("payer", "payee") for name in ACCOUNT_LABEL_STATISTICS),
    "label_pair_positives",
)


class _LabelEvents(NamedTuple):
    """Lists of events. All but the last are per account."""

    labeled: AdjacencyLists  # one of its rows gets a label
    positives: AdjacencyLists  # one of its rows gets a positive label
    neighbors: AdjacencyLists  # it has a new counterparty
    positive_neighbors: AdjacencyLists  # another account is both a counterparty and has had a positive label
    pair_positives: AdjacencyLists  # per pair of accounts, in either direction


def create_label_history_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the LABEL_HISTORY_COLUMNS. It has no columns without a `label_delay`."""
    delay = context.label_delay
    labels = context.known_labels

    def compute_blocks(rows: Transactions) -> RowBlocks:
        assert delay is not None
        row_labels = np.full(len(rows), UNLABELED, np.int8) if labels is None else labels
        backend = choose_history_backend(context, len(rows))
        return _compute_label_blocks(backend, rows, backend.to_device(row_labels), delay, context.time_scale)

    labels_digest = None if labels is None else compute_array_digest(labels)
    return FeatureFamily(
        name=LABEL_HISTORY,
        columns=() if delay is None else LABEL_HISTORY_COLUMNS,
        compute=compute_blocks,
        settings={"delay": delay, "time_scale": context.time_scale, "labels": labels_digest},
    )


def _compute_label_blocks(
    backend: Backend, rows: Transactions, labels: Array, delay: int, time_scale: int
) -> RowBlocks:
    if len(rows) == 0:
        return
    xp = backend.xp
    src = backend.to_device(rows.src)
    dst = backend.to_device(rows.dst)
    time = convert_time_column(rows.time, backend)[0]
    events, row_pairs = _build_events(backend, src, dst, time, labels, delay)
    for start, stop in split_output_blocks(len(rows)):
        times = time[start:stop]
        columns = [
            *_compute_account_columns(backend, events, src[start:stop], times, time_scale),
            *_compute_account_columns(backend, events, dst[start:stop], times, time_scale),
            _count_events(backend, events.pair_positives, row_pairs[start:stop], times, UNBOUNDED_WINDOW),
        ]
        yield xp.arange(start, stop), xp.stack(columns, axis=1)
        del columns  # otherwise they stay allocated together with the next block


def _build_events(
    backend: Backend, src: Array, dst: Array, time: Array, labels: Array, delay: int
) -> tuple[_LabelEvents, Array]:
    """Return the events, and the number of each row's unordered pair."""
    xp = backend.xp
    account_count = int(max(src.max(), dst.max())) + 1
    last_time = int(time.max())  # no row sees an event from this time on
    label_times = xp.minimum(time.astype(np.int64) + max(delay - 1, 0), last_time).astype(np.int32)

    def group_events(vertices: Array, times: Array, vertex_count: int = account_count) -> AdjacencyLists:
        vertex, position = sort_rows(backend, vertices, sort_rows(backend, times)[1])
        return build_lists(backend, vertex, position, times, vertex_count=vertex_count)

    def group_by_endpoints(is_selected: Array) -> AdjacencyLists:
        has_payee = is_selected & (src != dst)
        accounts = xp.concatenate([src[is_selected], dst[has_payee]])
        return group_events(accounts, xp.concatenate([label_times[is_selected], label_times[has_payee]]))

    is_positive = labels == 1
    positives = group_by_endpoints(is_positive)
    first_positive_times = _append_time(backend, positives, last_time).take(positives.start[:-1])
    first_positive_times = xp.where(positives.stop > positives.start[:-1], first_positive_times, last_time)

    lower_ids = xp.minimum(src, dst)
    higher_ids = xp.maximum(src, dst)
    by_higher_id = sort_rows(backend, higher_ids, sort_rows(backend, time)[1])[1]
    pairs = build_lists(backend, *sort_pairs(backend, lower_ids, higher_ids, by_higher_id), time)
    row_pairs = get_row_vertices(backend, pairs)
    first_rows = get_first_rows(pairs)
    first_rows = first_rows[(src != dst).take(first_rows)]
    accounts = xp.concatenate([src.take(first_rows), dst.take(first_rows)])
    neighbors = xp.concatenate([dst.take(first_rows), src.take(first_rows)])
    contact_times = xp.concatenate([time.take(first_rows)] * 2)
    exposure_times = xp.maximum(contact_times, first_positive_times.take(neighbors)).astype(np.int32)
    is_exposed = exposure_times < last_time
    events = _LabelEvents(
        labeled=group_by_endpoints(labels != UNLABELED),
        positives=positives,
        neighbors=group_events(accounts, contact_times),
        positive_neighbors=group_events(accounts[is_exposed], exposure_times[is_exposed]),
        pair_positives=group_events(row_pairs[is_positive], label_times[is_positive], len(pairs.stop)),
    )
    return events, row_pairs


def _compute_account_columns(
    backend: Backend, events: _LabelEvents, accounts: Array, times: Array, time_scale: int
) -> list[Array]:
    """Return the ACCOUNT_LABEL_STATISTICS as float32 arrays."""
    xp = backend.xp
    windows = {name: max(round(length * time_scale), 1) for name, length in LABEL_WINDOWS.items()}

    def count(lists: AdjacencyLists, window: int = UNBOUNDED_WINDOW) -> Array:
        return _count_events(backend, lists, accounts, times, window)

    columns = []
    for window in windows.values():
        positive_counts = count(events.positives, window)
        columns += [positive_counts, compute_fractions(backend, positive_counts, count(events.labeled, window))]
    begin, end = find_windows(backend, events.positives, accounts, times, UNBOUNDED_WINDOW)
    last_positive_times = _append_time(backend, events.positives, 0).take(xp.maximum(end - 1, 0))
    idle_times = xp.minimum((times - last_positive_times - 1).astype(np.int64), max(windows.values()))
    return [
        *columns,
        compute_fractions(backend, end - begin, count(events.labeled)),
        xp.where(end > begin, idle_times, NO_HISTORY).astype(np.float32),
        *(count(events.positive_neighbors, windows[name]) for name in NEIGHBOR_WINDOW_NAMES),
        compute_fractions(backend, count(events.positive_neighbors), count(events.neighbors)),
    ]


def _count_events(backend: Backend, lists: AdjacencyLists, vertices: Array, times: Array, window: int) -> Array:
    begin, end = find_windows(backend, lists, vertices, times, window)
    return (end - begin).astype(np.float32)


def _append_time(backend: Backend, lists: AdjacencyLists, time: int) -> Array:
    """Return the entries' times followed by `time`, so that an empty list's start is a valid index."""
    return backend.xp.concatenate([lists.time, backend.xp.full(1, time, np.int32)])
