"""Example test rows for the report: selecting them, and drawing each one's neighborhood as an SVG graph."""

from collections.abc import Callable, Sequence

import numpy as np

from amlbase.ledger import TYPOLOGIES, UNTYPED, Ledger
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.metrics import apply_threshold
from amlbase.scoring.report.blocks import CaptionedSvg
from amlbase.scoring.results import Example

EXAMPLES_PER_OUTCOME = 3
# The keys are the stored values of `Example.kind`.
OUTCOME_LABELS = {"Hit": "True positive", "False alarm": "False positive", "Miss": "False negative"}
EXAMPLE_LEGEND = (
    "The bold arrow is the example's transaction, red arrows are illicit transactions, and circles are accounts. "
    "Rows are numbered from 0."
)
CANVAS_SIZE = np.array([320, 220])
CANVAS_MARGIN = 16
NODE_RADIUS = 5
EDGE_COLORS = {"licit": "#9aa5b1", "illicit": "#d1352b", "target": "#1c2430"}
MAX_LAYOUT_DISTANCE = 5.0  # in hops; it also applies to disconnected accounts
LAYOUT_ITERATION_COUNT = 200


def select_examples(
    ledger: Ledger,
    ground_truth: GroundTruth,
    probabilities: np.ndarray,
    threshold: float,
    extract_neighborhoods: Callable[[np.ndarray], Sequence[np.ndarray]],
) -> list[Example]:
    """Return the highest-scored true and false positives and the lowest-scored false negatives.

    The examples of one outcome come from different resampling groups. `probabilities` has one element per test row.
    `extract_neighborhoods` maps indices of file rows to the file rows in the neighborhood of each.
    """
    assert ground_truth.labels is not None and ground_truth.file_rows is not None and ground_truth.groups is not None
    assert ledger.labels is not None
    flags = apply_threshold(probabilities, threshold)
    is_positive = ground_truth.labels == 1
    outcome_by_index: dict[int, str] = {}
    for outcome, mask, sort_sign in (
        ("Hit", flags & is_positive, -1),
        ("False alarm", flags & ~is_positive, -1),
        ("Miss", ~flags & is_positive, 1),
    ):
        indices = np.flatnonzero(mask)
        ranked_indices = indices[np.argsort(sort_sign * probabilities[indices], kind="stable")]
        _, first_rank_by_group = np.unique(ground_truth.groups[ranked_indices], return_index=True)
        outcome_by_index |= dict.fromkeys(ranked_indices[np.sort(first_rank_by_group)[:EXAMPLES_PER_OUTCOME]], outcome)

    target_rows = ground_truth.file_rows[list(outcome_by_index)]
    examples = []
    for index, target_row, rows in zip(outcome_by_index, target_rows, extract_neighborhoods(target_rows), strict=True):
        rows = np.append(target_row, rows[rows != target_row])
        endpoints = np.stack([ledger.transactions.src[rows], ledger.transactions.dst[rows]])
        src, dst = np.unique(endpoints, return_inverse=True)[1].tolist()
        typology = ledger.typologies[target_row]
        example = Example(
            kind=outcome_by_index[index],
            row=int(target_row),
            probability=float(probabilities[index]),
            src=src,
            dst=dst,
            illicit=(ledger.labels[rows] == 1).tolist(),
            typology=None if typology == UNTYPED else TYPOLOGIES[typology],
        )
        examples.append(example)
    return examples


def draw_example(example: Example) -> CaptionedSvg:
    """Return the drawing of `example`. Neither it nor its caption holds anything from the file but a row number."""
    positions = _compute_layout(np.array(example.src), np.array(example.dst))
    edges = list(zip(example.src, example.dst, strict=True))
    target_edge = edges[0]
    style_by_edge = dict.fromkeys(edges, "licit")
    style_by_edge |= {edge: "illicit" for edge, is_illicit in zip(edges, example.illicit, strict=True) if is_illicit}
    style_by_edge[target_edge] = "illicit" if example.illicit[0] else "target"

    elements = [
        f'<marker id="{style}" viewBox="0 0 8 8" refX="6" refY="4" markerWidth="9" markerHeight="9" orient="auto" '
        f'markerUnits="userSpaceOnUse"><path d="M0 0L8 4L0 8z" fill="{color}"/></marker>'
        for style, color in EDGE_COLORS.items()
    ]
    for edge in sorted(style_by_edge, key=lambda edge: edge == target_edge):  # the target is drawn on top
        style = style_by_edge[edge]
        elements.append(
            f'<path d="{_format_edge_path(*positions[list(edge)])}" fill="none" stroke="{EDGE_COLORS[style]}" '
            f'stroke-width="{3 if edge == target_edge else 1}" marker-end="url(#{style})"/>'
        )
    for account, (x, y) in enumerate(positions):
        fill = EDGE_COLORS["target"] if account in target_edge else "#fff"
        elements.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{NODE_RADIUS}" fill="{fill}" stroke="#566170"/>')
    width, height = CANVAS_SIZE
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">{"".join(elements)}</svg>'

    outcome = OUTCOME_LABELS.get(example.kind, example.kind)
    if example.typology:
        outcome += f" ({example.typology})"
    return CaptionedSvg(f"{outcome}: row {example.row:,}, probability {example.probability:.2g}", svg.encode())


def _format_edge_path(start: np.ndarray, end: np.ndarray) -> str:
    """Return SVG path data: a loop for a self-transfer, and else a curve, so that opposite edges do not overlap."""
    length = np.linalg.norm(end - start)
    if length == 0:
        x, y = start
        return f"M{x - 3:.1f} {y - NODE_RADIUS:.1f}c-12 -14 18 -14 7 -1"
    direction = (end - start) / length
    normal = np.array([-direction[1], direction[0]])
    control_point = (start + end) / 2 + 0.08 * length * normal
    tip = end - (NODE_RADIUS + 2) * direction
    return "M{:.1f} {:.1f}Q{:.1f} {:.1f} {:.1f} {:.1f}".format(*start, *control_point, *tip)


def _compute_layout(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Return canvas positions of shape (account_count, 2) that approximate graph distances, by stress majorization."""
    account_count = max(src.max(), dst.max()) + 1
    distances = np.full((account_count, account_count), MAX_LAYOUT_DISTANCE)
    distances[src, dst] = 1
    distances[dst, src] = 1
    for intermediate in range(account_count):  # Floyd-Warshall
        distances = np.minimum(distances, distances[:, intermediate, None] + distances[intermediate])

    positions = np.random.default_rng(0).normal(size=(account_count, 2))
    if account_count > 1:
        weights = (1 - np.eye(account_count)) / distances**2
        for _ in range(LAYOUT_ITERATION_COUNT):
            offsets = positions[:, None] - positions
            scales = distances / np.maximum(np.linalg.norm(offsets, axis=2), 1e-9)
            target_positions = positions + offsets * scales[..., None]
            mean_targets = (weights[..., None] * target_positions).sum(axis=1) / weights.sum(axis=1, keepdims=True)
            positions = (positions + mean_targets) / 2

    positions = positions - positions.mean(axis=0)
    positions = positions @ np.linalg.svd(positions).Vh.T  # the principal axis becomes horizontal
    center = (positions.max(axis=0) + positions.min(axis=0)) / 2
    extent = np.maximum(np.ptp(positions, axis=0), 2)
    return CANVAS_SIZE / 2 + (positions - center) * (CANVAS_SIZE - 2 * CANVAS_MARGIN) / extent
