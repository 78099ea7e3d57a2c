"""The scheme columns of the `history` family: GFP's searches, over four time scales, on the graph of new pairs.

Nine in ten rows of AMLworld's laundering patterns are the first row of their pair, and a pattern uses one payment
format. The graph therefore holds only such rows, with one vertex per account and format. Other rows get zeros.
"""

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import Edges
from amlbase.features.gfp.batch import iterate_feature_blocks
from amlbase.features.gfp_settings import MAX_SECONDS, GfpSettings
from amlbase.features.temporal_index import compute_prefix_sums, find_windows, group_edges

SCHEME_WINDOW = 4  # in time scales
MAX_SCHEME_CHAIN_LENGTH = 4
FORMAT_CODE_BITS = 16
SCHEME_GFP_PARAMS = {"fan": False, "degree": False, "lc-cycle": False}
SCHEME_WINDOW_PARAMS = ("time_window", "vertex_stats_tw", "scatter-gather_tw", "temp-cycle_tw")
SCHEME_GFP_COLUMNS = (
    "scatter_gather_2",
    "scatter_gather_3plus",
    "temporal_cycle_2",
    "temporal_cycle_3plus",
    *(
        f"{block}_{statistic}"
        for block in ("src_out", "src_in", "dst_out", "dst_in")
        for statistic in ("fan", "time_mean", "amount_mean")
    ),
)
SCHEME_COLUMNS = tuple(f"scheme_{name}" for name in (*SCHEME_GFP_COLUMNS, "chain", "feeder_fan_out", "value_vs_fed"))


def compute_scheme_columns(backend: Backend, edges: Edges, formats: Array, time_scale: int, search_width: int) -> Array:
    """Return the SCHEME_COLUMNS as a float32 array with one row per edge.

    Args:
        edges: The first rows of their pairs, in time order.
        formats: The payment format code of each edge.
        time_scale: The time scale in seconds.
        search_width: The GFP setting that limits the pattern searches.
    """
    xp = backend.xp
    edge_count = len(formats)
    output = xp.empty((edge_count, len(SCHEME_COLUMNS)), np.float32)
    if edge_count == 0:
        return output
    keys = xp.concatenate([ids.astype(np.int64) << FORMAT_CODE_BITS | formats for ids in (edges.src, edges.dst)])
    vertex_keys, vertices = xp.unique(keys, return_inverse=True)
    src, dst = vertices.astype(np.int32).reshape(2, edge_count)
    edges = edges._replace(src=src, dst=dst)

    window = min(SCHEME_WINDOW * time_scale, MAX_SECONDS)
    params = SCHEME_GFP_PARAMS | dict.fromkeys(SCHEME_WINDOW_PARAMS, window) | {"search_width": search_width}
    settings = GfpSettings.from_params(params)
    gfp_indices = xp.asarray([settings.columns.index(name) for name in SCHEME_GFP_COLUMNS])
    for rows, block in iterate_feature_blocks(backend, edges, 0, "past", settings):
        output[rows, : len(SCHEME_GFP_COLUMNS)] = block.take(gfp_indices, axis=1)
    _write_predecessor_columns(backend, edges, len(vertex_keys), window, output)
    return output


def _write_predecessor_columns(backend: Backend, edges: Edges, vertex_count: int, window: int, output: Array) -> None:
    """Write the columns that follow the GFP's. An edge's predecessors end at its source within `window` before it."""
    xp = backend.xp
    incoming = group_edges(backend, edges.dst, edges, vertex_count)
    begin, end = find_windows(backend, incoming, edges.src, edges.time, window)

    def sum_over_predecessors(counts: Array) -> Array:
        prefix_sums = compute_prefix_sums(backend, counts[incoming.position])
        return prefix_sums[end] - prefix_sums[begin]

    chain_lengths = xp.zeros(len(output), np.int64)
    for length in range(MAX_SCHEME_CHAIN_LENGTH):
        chain_lengths += sum_over_predecessors(chain_lengths >= length) > 0
    fan_out_sums = sum_over_predecessors(output[:, SCHEME_COLUMNS.index("scheme_src_out_fan")])
    mean_received = output[:, SCHEME_COLUMNS.index("scheme_src_in_amount_mean")]
    output[:, SCHEME_COLUMNS.index("scheme_chain")] = chain_lengths
    output[:, SCHEME_COLUMNS.index("scheme_feeder_fan_out")] = fan_out_sums / xp.maximum(end - begin, 1)
    output[:, SCHEME_COLUMNS.index("scheme_value_vs_fed")] = (end > begin) * (1 + edges.amount) / (1 + mean_received)
