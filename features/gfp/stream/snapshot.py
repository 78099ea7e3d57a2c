"""The arrays that determine a stream's future output, and their validation. The index is derived from them."""

from typing import NamedTuple

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.moments import MOMENTS_ROW_SIZE
from amlbase.features.gfp.queue_state import create_queue_state
from amlbase.features.gfp.stream.edge_buffer import EDGE_DST, EDGE_RECORD_SIZE, EDGE_SRC

CORRUPT_GRAPH_MESSAGE = "The saved graph is corrupt, or does not match its parameters"


class ActiveEdges(NamedTuple):
    """The permanent edges, directly followed by the queue. The arrays are as in `EdgeBuffer` and `EdgeQueue`."""

    time: np.ndarray
    flags: np.ndarray
    edges: np.ndarray
    values: np.ndarray
    state: np.ndarray


class GraphSnapshot(NamedTuple):
    """A copy of a `StreamingGraph`."""

    account_keys: np.ndarray  # per vertex
    evicted_counts: np.ndarray  # this and the next are as in `ChunkState`
    stale_moments: np.ndarray
    active: ActiveEdges

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays by field name, with the fields of `active` in its place."""
        fields = self._asdict()
        del fields["active"]
        return fields | self.active._asdict()


def create_empty_snapshot(value_count: int) -> GraphSnapshot:
    """Return the snapshot of a graph without edges that stores `value_count` values per edge."""
    active = ActiveEdges(
        time=np.zeros(0, np.int64),
        flags=np.zeros(0, np.uint8),
        edges=np.zeros((0, EDGE_RECORD_SIZE), np.int64),
        values=np.zeros((0, value_count)),
        state=create_queue_state(),
    )
    return GraphSnapshot(
        account_keys=np.zeros(0, np.int64),
        evicted_counts=np.zeros((2, 0), np.int32),
        stale_moments=np.zeros((2, value_count, 0, MOMENTS_ROW_SIZE)),
        active=active,
    )


def validate_snapshot(snapshot: GraphSnapshot, value_count: int) -> None:
    """Raise AmlbaseError unless the types, shapes and indices are consistent. Compiled code checks no bounds."""
    templates = create_empty_snapshot(value_count).arrays
    has_valid_types = all(_matches_template(array, templates[name]) for name, array in snapshot.arrays.items())
    if not (has_valid_types and _has_valid_indices(snapshot)):
        raise AmlbaseError(CORRUPT_GRAPH_MESSAGE)


def _matches_template(array: np.ndarray, template: np.ndarray) -> bool:
    """Return whether `array` has the dtype and the shape of `template`, in which an empty axis matches any length."""
    return (
        array.dtype == template.dtype
        and array.ndim == template.ndim
        and all(expected in (0, actual) for expected, actual in zip(template.shape, array.shape, strict=True))
    )


def _has_valid_indices(snapshot: GraphSnapshot) -> bool:
    active = snapshot.active
    state = active.state[0]
    vertices = active.edges[:, [EDGE_SRC, EDGE_DST]]
    vertex_count = len(snapshot.account_keys)
    return bool(
        all(len(array) == state.back for array in (active.time, active.flags, active.edges, active.values))
        and 0 <= state.permanent_edge_count == state.front
        and state.front <= state.statistics_start <= state.moments_start <= state.indexed_end <= state.back
        and 0 <= state.sort_end <= state.back
        and (state.copy_count == 0 or state.front <= state.first_copy < state.back)
        and len(np.unique(snapshot.account_keys)) == vertex_count
        and snapshot.stale_moments.shape[2] <= snapshot.evicted_counts.shape[1] == vertex_count
        and ((vertices >= 0) & (vertices < vertex_count)).all()
    )
