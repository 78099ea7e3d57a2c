"""Brute-force reference of the score aggregates, computed row by row from their definitions."""

from collections import Counter
from typing import NamedTuple


class ScoredEdge(NamedTuple):
    time: int
    score: float
    src: int
    dst: int
    value: float


def compute_reference_aggregates(rows, scores, time_scale):
    """Return a dict of the score aggregates for each of `rows`, a list of `reference_history.ReferenceRow`."""
    edges = [
        ScoredEdge(time=row.time, score=int(score * 2**16) / 2**16, src=row.src, dst=row.dst, value=row.value)
        for row, score in zip(rows, scores, strict=True)
        if score >= 0.02
    ]
    return [
        _compute_row_columns(row, [edge for edge in edges if edge.time < row.time], time_scale)
        | {"first_stage_score": score}
        for row, score in zip(rows, scores, strict=True)
    ]


def _select_recent(edges, max_count=16):
    """Take complete groups of equal time and score, the latest and highest first, while they fit in `max_count`."""
    group_sizes = Counter((edge.time, edge.score) for edge in edges)
    return [
        edge
        for edge in edges
        if sum(size for key, size in group_sizes.items() if key >= (edge.time, edge.score)) <= max_count
    ]


def _sum_scores(edges):
    return sum(edge.score for edge in edges)


def _compute_row_columns(row, earlier_edges, time_scale):
    def select_edges(endpoint, account, window=5):
        max_age = window * time_scale
        return [
            edge for edge in earlier_edges if getattr(edge, endpoint) == account and row.time - edge.time <= max_age
        ]

    def find_predecessor(account, until=row.time):
        candidates = [edge for edge in select_edges("dst", account) if edge.time < until]
        return next(iter(_select_recent(candidates, max_count=1)), None)

    def compute_list_columns(account, endpoint, neighbor_endpoint):
        windows = {"1d": 1, "5d": 5, "32d": 32, "burst": 1 / 16}
        recent_edges = _select_recent(select_edges(endpoint, account))
        ages = [row.time - edge.time for edge in recent_edges]
        columns = {
            **{
                f"suspicion_{name}": _sum_scores(select_edges(endpoint, account, days))
                for name, days in windows.items()
            },
            "top_score": max((edge.score for edge in _select_recent(select_edges(endpoint, account, 32))), default=0),
            "suspects_age": max(ages, default=-1),
            "suspects_idle": min(ages, default=-1),
        }
        for name, summed_endpoint in (("partners_paid", "src"), ("partners_received", "dst")):
            weighted_sum = 0
            for edge in recent_edges:
                neighbor_edges = select_edges(summed_endpoint, getattr(edge, neighbor_endpoint))
                weighted_sum += edge.score * _sum_scores(other for other in neighbor_edges if other is not edge)
            columns[name] = weighted_sum / _sum_scores(recent_edges) if recent_edges else -1
        return columns

    columns = {}
    for role, account in (("payer", row.src), ("payee", row.dst)):
        for direction, endpoints in (("out", ("src", "dst")), ("in", ("dst", "src"))):
            list_columns = compute_list_columns(account, *endpoints)
            columns |= {f"{role}_{direction}_{name}": value for name, value in list_columns.items()}

    chain = [find_predecessor(row.src)]
    while chain[-1] and len(chain) < 12:
        chain.append(find_predecessor(chain[-1].src, chain[-1].time))
    chain = [edge for edge in chain if edge]
    other_payers = [edge.src for edge in _select_recent(select_edges("dst", row.dst)) if edge.src != row.src]
    other_predecessors = [edge for edge in map(find_predecessor, other_payers) if edge]
    recent_payments = _select_recent(select_edges("src", row.src, 32))
    top_scores = [max(columns[f"{role}_out_top_score"], columns[f"{role}_in_top_score"]) for role in ("payer", "payee")]
    return columns | {
        "suspect_chain": len(chain),
        "suspect_chain_age": row.time - chain[-1].time if chain else -1,
        "suspect_chain_value_ratio": (1 + row.value) / (1 + chain[-1].value) if chain else -1,
        "suspect_chain_head_paid": _sum_scores(select_edges("src", chain[-1].src)) if chain else -1,
        "suspect_ring": next((index + 2 for index, edge in enumerate(chain) if edge.src == row.dst), 0),
        "suspect_gatherers": sum(edge.src == chain[0].src for edge in other_predecessors) if chain else 0,
        "pair_suspicion": _sum_scores(edge for edge in recent_payments if edge.dst == row.dst),
        "both_ends_top_score": min(top_scores),
    }
