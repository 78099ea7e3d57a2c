"""Temporal and length-constrained cycle counts for the rows of a chunk."""

import numpy as np

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.gfp.chunks import Chunk, is_scored
from amlbase.features.gfp.constants import NO_LIMIT
from amlbase.features.gfp.cycle_search import (
    FIRST_PASS_DEPTH,
    FRAME_SIZE,
    MIN_SEARCH_WIDTH,
    SEARCH_STATUS_SIZE,
    STACK_OVERFLOW,
    WORK_LIMIT_EXCEEDED,
    CycleSearch,
    CycleTrigger,
    count_cycles,
)
from amlbase.features.gfp.errors import CycleLimitError
from amlbase.features.gfp.graph import GraphIndex, build_graph_index
from amlbase.features.gfp.pattern_counts import (
    PatternCounts,
    add_counts_to_output,
    create_pattern_counts,
    find_bin,
    mark_truncated,
)
from amlbase.features.gfp.spans import count_entries, find_next_neighbor, find_vertex_span, get_entry
from amlbase.features.gfp_settings import GfpSettings, PatternFamily

CYCLE_FAMILIES = ("temp-cycle", "lc-cycle")
INITIAL_STACK_DEPTH = 16
STACK_GROWTH_FACTOR = 16
MAX_SCRATCH_BYTES = 1 << 28
CYCLE_SEARCH_COST = 16  # an estimate in rows of work, for load balancing


def write_cycles(
    backend: Backend,
    chunk: Chunk,
    graph: GraphIndex,
    triggers: Array,
    vertex_rank: Array,
    settings: GfpSettings,
    out: Array,
) -> None:
    """Add the cycle counts of the rows that `chunk` scores to `out`.

    `triggers` are the ascending positions of all edges that may lie on a cycle. Raise CycleLimitError if the published
    view exceeds `settings.cycle_work_limit`.
    """
    xp = backend.xp
    names = [name for name in CYCLE_FAMILIES if name in settings.families]
    search = CycleSearch(
        is_temporal=False,
        max_length=NO_LIMIT,
        vertex_rank=vertex_rank,
        work_limit=settings.cycle_work_limit,
        status=xp.zeros((1, SEARCH_STATUS_SIZE), np.int64),
        max_depth=NO_LIMIT,
    )
    pruned_chunk = chunk.select_edges(triggers, backend)
    pruned_graph = build_graph_index(backend, pruned_chunk, len(graph.outgoing.lists.stop))
    pruned_triggers = xp.arange(len(triggers))
    if graph.steps.is_past:
        # Truncation must not depend on pruning, so the counts come from the full graph. The pruned graph only serves
        # to drop the triggers that a shallow search proves to lie on no cycle.
        any_cycle = PatternFamily(window=max(settings.families[name].window for name in names), bins=(2,), column=0)
        shallow_search = search._replace(max_depth=FIRST_PASS_DEPTH)
        patterns, uncounted_lengths = _search_triggers(
            backend, pruned_chunk, pruned_graph, pruned_triggers, shallow_search, any_cycle, MIN_SEARCH_WIDTH
        )
        triggers = triggers[(patterns.counts[:, 0] != 0) | (uncounted_lengths != 0)]
    else:
        chunk = pruned_chunk
        graph = pruned_graph
        triggers = pruned_triggers

    for index, name in enumerate(names):
        family = settings.families[name]
        is_temporal = name == "temp-cycle"
        search = search._replace(is_temporal=is_temporal, max_length=NO_LIMIT if is_temporal else settings.cycle_length)
        patterns, uncounted_lengths = _search_triggers(
            backend, chunk, graph, triggers, search, family, settings.search_width
        )
        _validate_work_limit(search, chunk, names[index:])
        if graph.steps.is_past:
            _resolve_uncounted_triggers(backend, chunk, graph, triggers, uncounted_lengths, patterns)
        rows = chunk.rows[triggers]
        backend.launch_kernel(add_counts_to_output, len(triggers), patterns.counts, rows, family.column, out)


def _search_triggers(
    backend: Backend,
    chunk: Chunk,
    graph: GraphIndex,
    triggers: Array,
    search: CycleSearch,
    family: PatternFamily,
    search_width: int,
) -> tuple[PatternCounts, Array]:
    """Return the counts and the result of `count_cycles` per trigger. A stack overflow restarts with deeper stacks.

    The published view also counts a cycle for its other edges, so there `triggers` must be all positions.
    """
    xp = backend.xp
    trigger_count = len(triggers)
    stack_depth = INITIAL_STACK_DEPTH
    while True:
        search.status.fill(0)
        patterns = create_pattern_counts(backend, family, trigger_count, search_width)
        uncounted_lengths = xp.zeros(trigger_count, np.int32)
        worker_count = _choose_worker_count(backend, trigger_count, bytes_per_worker=8 * stack_depth * FRAME_SIZE)
        stacks = xp.empty((worker_count, stack_depth, FRAME_SIZE), np.int64)
        task_cost = CYCLE_SEARCH_COST * trigger_count // worker_count
        backend.launch_kernel(
            find_cycles,
            worker_count,
            triggers,
            chunk,
            graph,
            search,
            patterns,
            stacks,
            uncounted_lengths,
            task_cost=task_cost,
        )
        if not search.status[0, STACK_OVERFLOW]:
            return patterns, uncounted_lengths
        stack_depth *= STACK_GROWTH_FACTOR


def _validate_work_limit(search: CycleSearch, chunk: Chunk, unfinished_families: list[str]) -> None:
    position = int(search.status[0, WORK_LIMIT_EXCEEDED]) - 1
    if position >= 0:
        vertices = int(chunk.edges.src[position]), int(chunk.edges.dst[position])
        overrides = " ".join(f"gfp.{name}=false" for name in unfinished_families)
        remedy = f"Set {overrides}, or use view=past, which writes -1 for the counts that exceed its search budget"
        raise CycleLimitError(vertices, search.work_limit, remedy)


def _resolve_uncounted_triggers(
    backend: Backend,
    chunk: Chunk,
    graph: GraphIndex,
    triggers: Array,
    uncounted_lengths: Array,
    patterns: PatternCounts,
) -> None:
    unresolved = backend.xp.flatnonzero(uncounted_lengths)
    if len(unresolved) == 0:
        return
    vertex_count = len(graph.outgoing.lists.stop)
    worker_count = _choose_worker_count(backend, len(unresolved), bytes_per_worker=8 * vertex_count)
    visited, frontiers = backend.xp.zeros((2, worker_count, vertex_count), np.int32)
    arguments = unresolved, triggers, uncounted_lengths, chunk, graph, patterns, visited, frontiers
    task_cost = CYCLE_SEARCH_COST * len(unresolved) // worker_count
    backend.launch_kernel(mark_uncounted_cycles, worker_count, *arguments, task_cost=task_cost)


def _choose_worker_count(backend: Backend, search_count: int, bytes_per_worker: int) -> int:
    scratch_bytes = min(MAX_SCRATCH_BYTES, backend.get_free_bytes() // 4)
    return max(1, min(backend.worker_count, search_count, scratch_bytes // bytes_per_worker))


def find_cycles(
    worker: int,
    triggers: Array,
    chunk: Chunk,
    graph: GraphIndex,
    search: CycleSearch,
    patterns: PatternCounts,
    stacks: Array,
    uncounted_lengths: Array,
) -> None:
    """Kernel: run `count_cycles` with `stacks[worker]` for every `len(stacks)`-th trigger, until any search fails."""
    for index in range(worker, len(triggers), len(stacks)):
        if search.status[0, STACK_OVERFLOW] or search.status[0, WORK_LIMIT_EXCEEDED]:
            return
        trigger = _get_trigger(chunk, triggers, to_int64(index))
        if trigger.src != trigger.dst and is_scored(graph.steps, trigger.step, to_int64(triggers[index])):
            uncounted_lengths[index] = count_cycles(trigger, graph, search, patterns, stacks[worker])


def mark_uncounted_cycles(
    worker: int,
    unresolved: Array,
    triggers: Array,
    uncounted_lengths: Array,
    chunk: Chunk,
    graph: GraphIndex,
    patterns: PatternCounts,
    visited: Array,
    frontiers: Array,
) -> None:
    """Kernel: mark the uncounted bins of the triggers with the indices `unresolved` as truncated.

    A trigger that lies on no cycle keeps its zeros, so the output does not depend on whether pruning had removed it.
    """
    for task in range(worker, len(unresolved), len(visited)):
        index = to_int64(unresolved[task])
        trigger = _get_trigger(chunk, triggers, index)
        if is_on_cycle(trigger, patterns.window, graph, visited[worker], frontiers[worker], index + 1):
            mark_truncated(patterns, index, find_bin(patterns.bins, to_int64(uncounted_lengths[index])))


def is_on_cycle(
    trigger: CycleTrigger, window: int, graph: GraphIndex, visited: Array, frontier: Array, search_id: int
) -> bool:
    """Return whether any path leads from the trigger's target to its source, by bidirectional breadth-first search.

    `visited` and `frontier` are scratch arrays with one element per vertex. `visited` receives `search_id` for vertices
    reached forward and `-search_id` for those reached backward, so each call needs a new positive id. The two queues
    fill `frontier` from its two ends.
    """
    min_time = trigger.time - window
    visited[trigger.dst] = search_id
    visited[trigger.src] = -search_id
    frontier[0] = trigger.dst
    frontier[len(frontier) - 1] = trigger.src
    forward_next = to_int64(0)
    forward_end = to_int64(1)
    backward_next = len(frontier) - 1
    backward_end = len(frontier) - 2
    read_balance = 0  # edges read forward minus edges read backward
    while forward_next < forward_end and backward_next > backward_end:
        forward_span = find_vertex_span(
            graph.outgoing, to_int64(frontier[forward_next]), graph.steps, trigger.step, min_time, trigger.time
        )
        backward_span = find_vertex_span(
            graph.incoming, to_int64(frontier[backward_next]), graph.steps, trigger.step, min_time, trigger.time
        )
        is_forward = read_balance + count_entries(forward_span) <= count_entries(backward_span)
        adjacency = graph.outgoing if is_forward else graph.incoming
        span = forward_span if is_forward else backward_span
        label = search_id if is_forward else -search_id
        read_balance += count_entries(span) if is_forward else -count_entries(span)
        forward_next += is_forward
        backward_next -= not is_forward
        cursor = find_next_neighbor(adjacency, span, span.end)
        while cursor >= span.start:
            vertex = adjacency.neighbor[get_entry(span, cursor)]
            if visited[vertex] == -label:
                return True
            if visited[vertex] != label:
                visited[vertex] = label
                frontier[forward_end if is_forward else backward_end] = vertex
                forward_end += is_forward
                backward_end -= not is_forward
            cursor = find_next_neighbor(adjacency, span, cursor)
    return False


def _get_trigger(chunk: Chunk, triggers: Array, index: int) -> CycleTrigger:
    position = to_int64(triggers[index])
    src = to_int64(chunk.edges.src[position])
    dst = to_int64(chunk.edges.dst[position])
    return CycleTrigger(index, src, dst, to_int64(chunk.edges.time[position]), to_int64(chunk.step[position]))
