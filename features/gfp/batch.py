"""The GFP features of a complete edge list."""

import mmap
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amlbase.core.backend import Array, Backend, get_backend, translate_gpu_errors
from amlbase.core.errors import AmlbaseError
from amlbase.features.edges import TIME_UNITS, Edges
from amlbase.features.gfp.chunk_processor import ChunkProcessor, compute_tie_breaker
from amlbase.features.gfp.inputs import open_validated_edges, validate_statistic_columns
from amlbase.features.gfp.one_hop import EdgesWithValues
from amlbase.features.gfp.queue import EvictionPolicy, create_edge_queue
from amlbase.features.gfp.queue_replay import QueueReplay, compute_insertion_order
from amlbase.features.gfp.window_schedule import WindowSchedule, build_past_schedule
from amlbase.features.gfp_settings import GfpSettings, validate_view
from amlbase.features.temporal_index import gather_values
from amlbase.ledger import DAY

SCHEDULE_BYTES_PER_ROW = 250  # several times what sorting needs, so that the schedule leaves memory for the chunks


def gfp_signals(
    src: ArrayLike,
    dst: ArrayLike,
    time: ArrayLike,
    amount: ArrayLike,
    view: str = "past",
    device: str = "auto",
    params: Mapping[str, Any] | None = None,
    *,
    extra: ArrayLike | None = None,
    time_unit: str = "s",
) -> np.ndarray:
    """Compute the features of Snap ML's Graph Feature Preprocessor for an edge list.

    Args:
        src: The source account of each edge, as an integer or a string.
        dst: The target account.
        time: Numbers or datetime64 values, which are truncated to integer multiples of `time_unit`.
        amount: Non-negative numbers.
        view: With "past", a row sees itself and strictly earlier rows. "published" reproduces Snap ML on batches of
            rows in input order, and looks ahead.
        device: "auto", "cpu" or "cuda".
        params: Overrides of `DEFAULT_GFP_PARAMS`, which has Snap ML's parameter names, and `num_threads`.
        extra: Further numeric columns, of shape (row_count, column_count), which `vertex_stats_cols` indexes from 5.
        time_unit: "s" or "ms", the unit of `time` and of the windows in `params`.

    Returns:
        A float32 matrix with one row per edge in input order. With the default `params` its columns are `GFP_COLUMNS`.
        In the past view, a count is -1 if its search exceeded `search_width`.

    Raises:
        AmlbaseError: If an argument is invalid, or the published view exceeds `cycle_work_limit`.
    """
    if time_unit not in TIME_UNITS:
        raise AmlbaseError(f"time_unit={time_unit} is not one of {', '.join(TIME_UNITS)}")
    settings = GfpSettings.from_params(params, DAY * TIME_UNITS[time_unit].per_second)
    row_count = np.size(src)
    backend = get_backend(device, (params or {}).get("num_threads"), row_count)
    storage_backend = choose_storage_backend(backend, row_count)
    with (
        translate_gpu_errors(backend.name, "computing the GFP features"),
        open_validated_edges(src, dst, time, amount, backend=storage_backend, unit=time_unit) as (edges, origin),
    ):
        values = None
        if settings.needs_extra_columns:
            extra_columns = () if extra is None else np.atleast_2d(np.asarray(extra).T)
            columns = [np.arange(row_count), src, dst, time, amount, *extra_columns]
            values = validate_statistic_columns(settings, dict(enumerate(columns)), row_count)
            del columns
        out = np.zeros((row_count, len(settings.columns)), np.float32)
        write_gfp_features(backend, edges, origin, view, settings, out, values=values)
    return out


def write_gfp_features(
    backend: Backend,
    edges: Edges,
    origin: int,
    view: str,
    settings: GfpSettings,
    out: Array,
    chunk_row_count: int | None = None,
    values: np.ndarray | None = None,
) -> None:
    """Write the features of `edges` to the zeroed matrix `out`, on the host or on the device of `backend`.

    `chunk_row_count` overrides the minimum chunk size. See `iterate_feature_blocks` for the other arguments.
    """
    validate_view(view)
    if len(edges.src):
        # Building the schedule is mostly serial, so another thread meanwhile has the system allocate the output.
        processor, _ = backend.run_concurrently(
            partial(_create_chunk_processor, backend, edges, origin, view, settings, chunk_row_count, values),
            partial(out[:: max(mmap.PAGESIZE // max(out.strides[0], 1), 1), :1].fill, 0),
            row_count=len(out),
        )
        processor.fill_matrix(out)


def iterate_feature_blocks(
    backend: Backend, edges: Edges, origin: int, view: str, settings: GfpSettings, values: np.ndarray | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield ascending row indices and their float32 features on the device of `backend`. Each row is yielded once.

    `edges` and the `origin` of their timestamps are from `open_validated_edges`. `values` is from
    `validate_statistic_columns`; without it, the only value column is the amount.
    """
    validate_view(view)
    if len(edges.src):
        processor = _create_chunk_processor(backend, edges, origin, view, settings, None, values)
        yield from processor.iterate_blocks(len(settings.columns), np.float32)


def choose_storage_backend(backend: Backend, row_count: int) -> Backend:
    """Return the backend for the edges and the schedule: `backend` if they leave it memory for chunks, else the CPU."""
    is_too_large = backend.name == "cuda" and SCHEDULE_BYTES_PER_ROW * row_count >= backend.get_free_bytes()
    return get_backend("cpu") if is_too_large else backend


def _create_chunk_processor(
    backend: Backend,
    edges: Edges,
    time_origin: int,
    view: str,
    settings: GfpSettings,
    chunk_row_count: int | None,
    values: np.ndarray | None,
) -> ChunkProcessor:
    row_count = len(edges.src)
    storage_backend = choose_storage_backend(backend, row_count)
    extra_values = np.empty((0, row_count))
    if values is not None:
        edges = edges._replace(amount=values[0])
        extra_values = values[1:]
    edges = Edges(*map(storage_backend.to_device, edges))
    inputs = EdgesWithValues(edges, storage_backend.to_device(extra_values))
    vertex_count = max(int(edges.src.max()), int(edges.dst.max())) + 1
    if view == "past":
        schedule = build_past_schedule(
            storage_backend, edges.time, compute_tie_breaker(storage_backend, inputs), settings
        )
        vertex_rank = storage_backend.xp.zeros(0, np.uint32)
    else:
        schedule, vertex_rank = _replay_published_view(storage_backend, edges, settings, vertex_count)
    return ChunkProcessor(
        backend=backend,
        storage_backend=storage_backend,
        settings=settings,
        schedule=schedule,
        inputs=inputs,
        time_origin=time_origin,
        vertex_rank=backend.to_device(vertex_rank),
        vertex_count=vertex_count,
        chunk_row_count=chunk_row_count,
    )


def _replay_published_view(
    backend: Backend, edges: Edges, settings: GfpSettings, vertex_count: int
) -> tuple[WindowSchedule, Array]:
    """Return the schedule and the vertex ranks of Snap ML when its first batch goes through `fit_transform`."""
    row_count = len(edges.src)
    batch_size = settings.batch_size
    insertion_order = compute_insertion_order(backend, edges.time, batch_size)
    capacity = row_count + batch_size  # the first batch may be queued twice
    queue = create_edge_queue(capacity, EvictionPolicy.from_settings(settings))
    replay = QueueReplay(queue, rows=np.empty(capacity, np.int32), permanent_rows=np.empty(0, np.int32))
    ranked_rows = insertion_order if "lc-cycle" in settings.families else insertion_order[:0]  # only it reads ranks
    schedule, vertex_rank = backend.run_concurrently(
        partial(replay.build_schedule, backend, edges.time, insertion_order, batch_size, is_fit=True),
        partial(_rank_vertices, backend, edges, ranked_rows, batch_size, vertex_count),
        row_count=row_count,
    )
    return schedule, vertex_rank


def _rank_vertices(backend: Backend, edges: Edges, insertion_order: Array, batch_size: int, vertex_count: int) -> Array:
    """Return a key per vertex that increases in order of first appearance. `fit` does not sort the first batch."""
    xp = backend.xp
    vertex_rank = xp.full(vertex_count, np.iinfo(np.uint32).max, np.uint32)
    first_batch = xp.arange(min(batch_size, len(insertion_order)), dtype=np.int32)
    rows = xp.concatenate([first_batch, insertion_order[batch_size:]])
    for endpoint, vertices in enumerate((edges.src, edges.dst)):
        xp.minimum.at(
            vertex_rank, gather_values(backend, vertices, rows), xp.arange(endpoint, 2 * len(rows), 2, dtype=np.uint32)
        )
    return vertex_rank
