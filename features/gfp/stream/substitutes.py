"""The five functions of the batch path that the stream replaces.

The stream compiles the batch path's searches and statistics with SUBSTITUTES, so that every call of a replaced
function, at any depth, runs its replacement. That has the same contract, and takes the stream's data structures.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, to_int64
from amlbase.features.gfp.constants import NO_LIMIT
from amlbase.features.gfp.moments import Moments
from amlbase.features.gfp.pattern_counts import TRUNCATED_COUNT, increment_count, mark_truncated
from amlbase.features.gfp.spans import EntrySpan, count_neighbors, find_pair_entries
from amlbase.features.gfp.statistics import get_accumulated_moments, get_fan, get_stale_moments
from amlbase.features.gfp.stream.edge_buffer import EDGE_MULTIPLICITY, EDGE_ROW
from amlbase.features.gfp.stream.index import StreamAdjacency
from amlbase.features.gfp.stream.pair_table import PAIR_END, PAIR_START, PairTable, find_pair_slot


class OutputCounts(NamedTuple):
    """The stream's replacement for `PatternCounts`, which counts directly in the output matrix."""

    window: int
    bins: Array
    search_width: int
    edges: Array  # see `EdgeBuffer`
    trigger_position: int  # of a cycle's trigger, which is counted once whatever its multiplicity; otherwise -1
    first_column: int
    out: Array


def _find_hashed_pair_entries(pairs: PairTable, src: int, dst: int) -> tuple[int, int]:
    slot = find_pair_slot(pairs, to_int64(src), to_int64(dst))
    return to_int64(pairs.slots[slot, PAIR_START]), to_int64(pairs.slots[slot, PAIR_END])


def _get_running_fan(adjacency: StreamAdjacency, vertex: int, span: EntrySpan) -> int:
    if span.end == adjacency.lists.stop[vertex]:
        return to_int64(adjacency.fan[vertex])
    # Only the window of a late row ends before the list does.
    return count_neighbors(adjacency, span, to_int64(NO_LIMIT))  # type: ignore[arg-type]


def _get_accumulated_stale_moments(accumulated: Array, column: int, vertex: int, stale_count: int) -> Moments:
    """Ignore `stale_count`, since the stream accumulates each edge as soon as it becomes stale."""
    return get_accumulated_moments(accumulated, column, vertex)


def _increment_output(patterns: OutputCounts, position: int, bin_index: int, increment: int) -> None:
    row = patterns.edges[position, EDGE_ROW]
    column = patterns.first_column + bin_index
    if patterns.out[row, column] != TRUNCATED_COUNT:
        multiplicity = 1 if position == patterns.trigger_position else patterns.edges[position, EDGE_MULTIPLICITY]
        patterns.out[row, column] += increment * multiplicity


def _mark_output_truncated(patterns: OutputCounts, position: int, first_bin: int) -> None:
    for bin_index in range(first_bin, len(patterns.bins)):
        patterns.out[patterns.edges[position, EDGE_ROW], patterns.first_column + bin_index] = TRUNCATED_COUNT


# (replaced, replacement) pairs, as `compile_host_function` takes them.
SUBSTITUTES = (
    (find_pair_entries, _find_hashed_pair_entries),
    (get_fan, _get_running_fan),
    (get_stale_moments, _get_accumulated_stale_moments),
    (increment_count, _increment_output),
    (mark_truncated, _mark_output_truncated),
)
