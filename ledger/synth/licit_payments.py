"""The demo dataset's licit payments: recurring ones of fixed amounts, those of the hubs, and reinvestments."""

from collections.abc import Iterator, Sequence

import numpy as np

from amlbase.ledger.synth.population import (
    ACH,
    CARD,
    CASH,
    CHEQUE,
    REINVESTMENT,
    SIMULATED_DAY_COUNT,
    TICK_SECONDS,
    WIRE,
    Population,
)
from amlbase.ledger.transactions import DAY

# Day 0 is a Thursday.
EVERY_DAY = tuple(range(SIMULATED_DAY_COUNT))
WEEKDAYS = (0, 1, 4, 5, 6, 7, 8)
FRIDAYS = (1, 8)
# Probabilities by payment format.
DAILY_FORMATS = {CHEQUE: 0.44, CARD: 0.325, CASH: 0.12, ACH: 0.085, WIRE: 0.03}
HUB_FORMATS = {CHEQUE: 0.48, CARD: 0.35, CASH: 0.17}
OCCASIONAL_FORMATS = {CHEQUE: 0.3, CARD: 0.16, CASH: 0.06, ACH: 0.37, WIRE: 0.11}
SELF_TRANSFER_FORMATS = {CHEQUE: 0.49, CARD: 0.335, CASH: 0.115, WIRE: 0.06}  # ACH is only used for conversions
FOREIGN_PAYEE_RATE = 0.019
REINVESTMENT_RATE = 0.713  # of the accounts


def generate_licit_payments(population: Population, scale: float) -> Iterator[np.ndarray]:
    """Yield arrays of payments, in total slightly more than `scale` times HI-Small's row count."""
    accounts = population.non_hub_accounts
    has_reinvestment = population.rng.random(len(accounts)) < REINVESTMENT_RATE
    yield _generate_reinvestments(population, accounts[has_reinvestment])
    yield from _generate_daily_payments(population, scale)
    # The accounts without a reinvestment must appear in the ledger too.
    yield from _generate_occasional_payments(population, scale, required_payers=accounts[~has_reinvestment])


def generate_recurring_payments(
    population: Population,
    src: np.ndarray,
    dst: np.ndarray,
    days: Sequence[int],
    format_probabilities: dict[int, float],
    mean_payments_per_pair: float,
) -> Iterator[np.ndarray]:
    """Yield the payments of each of `days`. Each pair of `src` and `dst` pays its fixed amounts within one tick."""
    rng = population.rng
    pair_count = len(src)
    pairs = np.repeat(np.arange(pair_count), 1 + rng.poisson(mean_payments_per_pair - 1, pair_count))
    dollars = np.exp(rng.normal(6.8, 2.2, pair_count)[pairs] + rng.normal(0, 1.3, len(pairs)))
    formats = rng.choice(list(format_probabilities), len(pairs), p=list(format_probabilities.values()))
    for day in days:
        ticks = rng.integers(0, DAY // TICK_SECONDS, pair_count)
        if day == 0:
            ticks[rng.random(pair_count) < 0.13] = 0
        time = day * DAY + ticks[pairs] * TICK_SECONDS + population.sample_times(len(pairs), TICK_SECONDS)
        yield population.insert_conversions(population.create_payments(src[pairs], dst[pairs], time, dollars, formats))


def _generate_reinvestments(population: Population, accounts: np.ndarray) -> np.ndarray:
    """Return at least one self-transfer per account on day 0, about half of them in the first tick."""
    rng = population.rng
    accounts = np.repeat(accounts, 1 + rng.poisson(0.37, len(accounts)))
    count = len(accounts)
    is_in_first_tick = rng.random(count) < 0.52
    time = np.where(is_in_first_tick, population.sample_times(count, TICK_SECONDS), population.sample_times(count, DAY))
    return population.create_payments(accounts, accounts, time, rng.lognormal(7.0, 3.4, count), REINVESTMENT)


def _generate_daily_payments(population: Population, scale: float) -> Iterator[np.ndarray]:
    """Yield the payments that recur every day or every weekday, from ordinary accounts and from the hubs."""
    rng = population.rng
    candidate_payers = _sample_account_subset(population, 0.2)
    candidate_payees = _sample_account_subset(population, 0.36)
    payer_weights = rng.lognormal(0, 0.55, len(candidate_payers))
    for days, payments_per_day in ((EVERY_DAY, 207_000), (WEEKDAYS, 275_000)):
        pair_count = _scale_count(int(payments_per_day * 0.612), scale)
        payers = rng.choice(candidate_payers, pair_count, p=payer_weights / payer_weights.sum())
        payees = _sample_payees(population, payers, candidate_payees)
        yield from generate_recurring_payments(population, payers, payees, days, DAILY_FORMATS, 1.45)
        hub_payees = rng.choice(candidate_payees, _scale_count(int(payments_per_day * 0.0785), scale))
        hubs = population.currency[hub_payees]
        yield from generate_recurring_payments(population, hubs, hub_payees, days, HUB_FORMATS, 1.43)


def _generate_occasional_payments(
    population: Population, scale: float, required_payers: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the weekly payments, the monthly ones of days 0 and 1, and the weekly payments to the hubs."""
    candidate_payers = np.concatenate([required_payers, _sample_account_subset(population, 0.3)])
    all_payers = np.resize(population.rng.permutation(candidate_payers), _scale_count(310_000, scale))
    boundaries = [_scale_count(112_000, scale), _scale_count(231_000, scale)]
    weekly_payers, day_0_payers, day_1_payers = np.split(all_payers, boundaries)
    schedules = ((weekly_payers, FRIDAYS, 1.5), (day_0_payers, (0,), 1.25), (day_1_payers, (1,), 1.25))
    for scheduled_payers, days, mean_count in schedules:
        payers, self_payers = np.split(scheduled_payers, [int(0.98 * len(scheduled_payers))])
        payees = _sample_payees(population, payers, population.non_hub_accounts)
        yield from generate_recurring_payments(population, payers, payees, days, OCCASIONAL_FORMATS, mean_count)
        yield from generate_recurring_payments(
            population, self_payers, self_payers, days, SELF_TRANSFER_FORMATS, mean_count
        )
    hub_payers = population.sample_accounts(_scale_count(1_000, scale))
    hubs = population.currency[hub_payers]
    yield from generate_recurring_payments(population, hub_payers, hubs, FRIDAYS, HUB_FORMATS, 1.45)


def _sample_account_subset(population: Population, rate: float) -> np.ndarray:
    accounts = population.non_hub_accounts
    return accounts[population.rng.random(len(accounts)) < rate]


def _sample_payees(population: Population, payers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    is_foreign = population.rng.random(len(payers)) < FOREIGN_PAYEE_RATE
    foreign_payees = population.rng.choice(candidates, len(payers))
    return np.where(is_foreign, foreign_payees, population.sample_same_currency_accounts(payers, candidates))


def _scale_count(hi_small_count: int, scale: float) -> int:
    return int(np.ceil(hi_small_count * scale))
