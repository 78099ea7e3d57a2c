"""The demo dataset's illicit payments, and the licit ones with the same structure that serve as hard negatives."""

from typing import NamedTuple

import numpy as np

from amlbase.ledger.synth.population import (
    ACH,
    HUB_COUNT,
    SIMULATED_DAY_COUNT,
    Population,
    compute_sort_keys,
    duplicate_payments,
)
from amlbase.ledger.transactions import DAY, MINUTE, TYPOLOGIES, UNTYPED

TYPOLOGY_FRACTIONS = np.array([48, 40, 54, 44, 51, 43, 49, 41]) / 370  # of HI-Small's instances, as in TYPOLOGIES
PATTERN_SPAN_SECONDS = 4 * DAY
REUSED_ACCOUNT_RATE = 0.07  # of an instance's accounts, which are sampled from a set that all instances use
SINGLE_CURRENCY_RATE = 0.25  # of the instances
AMOUNT_OUTLIER_RATE = 0.04
SMALL_PAYMENT_RATE = 0.07  # of the pattern rows, which are followed by a small licit payment to the same payee
SMALL_PAYMENT_FRACTION = 0.017  # of the pattern row's amount


class PatternEdges(NamedTuple):
    """The edges of one pattern instance, between vertices numbered from 0."""

    src: np.ndarray
    dst: np.ndarray
    delay: np.ndarray  # after the start of the instance, in units of PATTERN_SPAN_SECONDS


def generate_pattern_instances(population: Population, instance_count: int, *, is_illicit: bool) -> np.ndarray:
    """Return the payments of `instance_count` instances of the eight typologies.

    As in AMLworld, all rows of an illicit instance are sorted into the tick of its start. Licit rows keep their ticks.
    """
    rng = population.rng
    quantiles = (np.arange(instance_count) + 0.5) / instance_count
    typologies = rng.permutation(np.searchsorted(np.cumsum(TYPOLOGY_FRACTIONS), quantiles))
    reused_accounts = population.sample_accounts(instance_count // 4 + 1)
    start_times = np.sort(population.sample_times(instance_count))
    instances = []
    for pattern_id, (typology, start_time) in enumerate(zip(typologies, start_times, strict=True)):
        payments = _generate_instance(population, TYPOLOGIES[typology], start_time, reused_accounts)
        if is_illicit:
            payments["label"] = 1
            payments["typology"] = typology
            payments["pattern_id"] = pattern_id
            payments["sort_key"] = compute_sort_keys(start_time, np.array(len(population) + pattern_id))
            instances.append(_insert_small_payments(payments, rng))
        else:
            instances.append(payments[payments["time"] < SIMULATED_DAY_COUNT * DAY])
    return population.insert_conversions(np.concatenate(instances))


def generate_isolated_payments(population: Population, count: int, *, is_illicit: bool) -> np.ndarray:
    """Return `count` payments between random accounts. Only the amount is correlated with the label, and weakly."""
    rng = population.rng
    src = population.sample_accounts(count)
    dst = population.sample_same_currency_accounts(src, population.non_hub_accounts)
    is_small = rng.random(count) < (0.88 if is_illicit else 0.55)
    dollars = np.where(is_small, rng.uniform(200, 5_200, count), rng.lognormal(8.5, 2.8, count))
    payments = population.create_payments(src, dst, population.sample_times(count), dollars, ACH)
    payments["label"] = is_illicit
    return payments


def label_hub_payments(payments: np.ndarray, count: int, rng: np.random.Generator) -> None:
    """Label up to `count` random payments from hubs as illicit, in place. No feature distinguishes them."""
    hub_payments = np.flatnonzero((payments["src"] < HUB_COUNT) & (payments["src"] != payments["dst"]))
    payments["label"][rng.choice(hub_payments, min(count, len(hub_payments)), replace=False)] = 1


def _generate_instance(
    population: Population, typology: str, start_time: np.integer, reused_accounts: np.ndarray
) -> np.ndarray:
    rng = population.rng
    edges = _sample_edges(typology, rng)
    vertex_count = max(edges.src.max(), edges.dst.max()) + 1
    accounts = population.sample_accounts(vertex_count)
    is_reused = rng.random(vertex_count) < REUSED_ACCOUNT_RATE
    accounts = np.where(is_reused, rng.choice(reused_accounts, vertex_count), accounts)
    if rng.random() < SINGLE_CURRENCY_RATE:
        first_account = np.full(vertex_count, accounts[0])
        accounts = population.sample_same_currency_accounts(first_account, population.non_hub_accounts)
    dollars = _sample_amounts(edges, rng)
    time = start_time + (edges.delay * PATTERN_SPAN_SECONDS).astype(int) // MINUTE * MINUTE
    payments = population.create_payments(accounts[edges.src], accounts[edges.dst], time, dollars, ACH)
    payments["format"] = ACH  # even in Bitcoin
    return payments


def _sample_amounts(edges: PatternEdges, rng: np.random.Generator) -> np.ndarray:
    """Return dollars per edge. An account that has received exactly one payment forwards about that amount."""
    edge_count = len(edges.src)
    dollars = rng.uniform(100, 20_000, edge_count)
    for edge in np.argsort(edges.delay):
        predecessors = np.flatnonzero((edges.dst == edges.src[edge]) & (edges.delay < edges.delay[edge]))
        if len(predecessors) == 1:
            dollars[edge] = dollars[predecessors[0]] * rng.uniform(0.88, 1.06)
    is_outlier = rng.random(edge_count) < AMOUNT_OUTLIER_RATE
    return dollars * np.where(is_outlier, rng.lognormal(6, 2, edge_count), 1)


def _insert_small_payments(payments: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    payments, originals = duplicate_payments(payments, rng.random(len(payments)) < SMALL_PAYMENT_RATE)
    copies = originals + 1
    payments["dollars"][copies] *= SMALL_PAYMENT_FRACTION
    payments["label"][copies] = 0
    payments["typology"][copies] = UNTYPED
    return payments


def _sample_edges(typology: str, rng: np.random.Generator) -> PatternEdges:
    def sample_size(max_size: int, skew: float) -> int:
        return 1 + int(max_size * rng.random() ** skew)

    def sample_sorted_delays(count: int) -> np.ndarray:
        return np.sort(rng.random(count))

    def sample_two_hop_paths(starts: np.ndarray, intermediates: np.ndarray, ends: np.ndarray) -> PatternEdges:
        return PatternEdges(
            src=np.column_stack([starts, intermediates]).ravel(),
            dst=np.column_stack([intermediates, ends]).ravel(),
            delay=np.sort(rng.random((len(intermediates), 2)), axis=1).ravel(),
        )

    degree = sample_size(16, 1.3)
    center = np.zeros(degree, int)
    neighbors = np.arange(1, degree + 1)
    match typology:
        case "fan-out":
            return PatternEdges(center, neighbors, sample_sorted_delays(degree))
        case "fan-in":
            return PatternEdges(neighbors, center, sample_sorted_delays(degree))
        case "cycle":
            cycle = np.arange(sample_size(11, 1.9) + 1)
            return PatternEdges(cycle, np.roll(cycle, -1), sample_sorted_delays(len(cycle)))
        case "random":
            walk = np.arange(sample_size(11, 1.7))
            return PatternEdges(walk, walk + 1, sample_sorted_delays(len(walk)))
        case "scatter-gather":
            return sample_two_hop_paths(center, neighbors, center + degree + 1)
        case "gather-scatter":
            payees = degree + 1 + np.arange(sample_size(16, 1.5))
            return PatternEdges(
                src=np.concatenate([neighbors, np.zeros_like(payees)]),
                dst=np.concatenate([center, payees]),
                delay=np.concatenate([sample_sorted_delays(degree), 1 + sample_sorted_delays(len(payees))]),
            )
        case "stack":
            path_starts = 3 * np.arange(sample_size(15, 2))
            return sample_two_hop_paths(path_starts, path_starts + 1, path_starts + 2)
        case _:  # bipartite
            payers = 2 * np.arange(sample_size(15, 2))
            return PatternEdges(payers, payers + 1, rng.random(len(payers)) / 2)
