"""Generation of the demo dataset: a seeded ledger of any size, calibrated on HI-Small's published statistics."""

import numpy as np
import pyarrow as pa

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.header import AMLWORLD_HEADER
from amlbase.ledger.schema import AMLWORLD, ReadSchema
from amlbase.ledger.synth.laundering import generate_isolated_payments, generate_pattern_instances, label_hub_payments
from amlbase.ledger.synth.licit_payments import generate_licit_payments
from amlbase.ledger.synth.population import (
    BITCOIN_CURRENCY,
    CURRENCIES,
    DOLLARS_PER_UNIT,
    HI_SMALL_ACCOUNT_COUNT,
    HI_SMALL_ROW_COUNT,
    HUB_BANK,
    HUB_COUNT,
    PAYMENT_FORMATS,
    Population,
)
from amlbase.ledger.transactions import NO_PATTERN, UNTYPED, Ledger, Transactions

GENERATOR_VERSION = 1  # increment it whenever the output changes
MIN_DEMO_ROW_COUNT = 2_000
MAX_DEMO_ROW_COUNT = 200_000_000
GENERATOR_BYTES_PER_ROW = 170  # of memory while generating
DEMO_START_TIME = int(np.datetime64("2022-09-01", "s").astype(np.int64))
# No real file has this account, so it identifies a demo dataset under any file name.
FIRST_HUB_NUMBER = 0x10057A4D0
FIRST_ACCOUNT_NUMBER = 0x800040000


def generate_demo_ledger(rows: int, seed: int = 0) -> Ledger:
    """Return a labeled ledger with exactly `rows` rows. Raise AmlbaseError if `rows` or `seed` is out of range."""
    if not MIN_DEMO_ROW_COUNT <= rows <= MAX_DEMO_ROW_COUNT or seed < 0:
        raise AmlbaseError(
            f"A demo dataset needs {MIN_DEMO_ROW_COUNT:,} to {MAX_DEMO_ROW_COUNT:,} rows and a seed of 0 or more, "
            f"not rows={rows} and seed={seed}"
        )
    rng = np.random.default_rng(seed)
    scale = rows / HI_SMALL_ROW_COUNT
    # At the real rate, a small file would have too few pattern instances to learn eight typologies from.
    illicit_scale = max(scale, min(rows / 500_000, 0.4))
    population = Population.from_account_count(int(HI_SMALL_ACCOUNT_COUNT * scale), rng)
    irregular_payments = np.concatenate(
        [
            generate_pattern_instances(population, max(8, round(370 * illicit_scale)), is_illicit=True),
            generate_pattern_instances(population, max(1, round(150 * illicit_scale)), is_illicit=False),
            generate_isolated_payments(population, round(1_335 * illicit_scale), is_illicit=True),
            generate_isolated_payments(population, round(5_000 * illicit_scale), is_illicit=False),
        ]
    )
    payments = _generate_regular_payments(population, rows - len(irregular_payments))
    label_hub_payments(payments, round(633 * illicit_scale), rng)
    payments = np.concatenate([payments, irregular_payments])
    payments = payments[np.argsort(payments["sort_key"], kind="stable")]
    return Ledger(
        transactions=_to_transactions(payments, population),
        labels=payments["label"].copy(),
        typologies=payments["typology"].copy(),
        schema=ReadSchema(layout=AMLWORLD, fields=dict(AMLWORLD_HEADER)),
        optional_pattern_ids=_renumber_pattern_ids(payments),
    )


def is_demo_dataset(transactions: Transactions) -> bool:
    """Return whether `transactions` have the first hub of the generator among their accounts."""
    return transactions.accounts.index(_format_account_name(HUB_BANK, FIRST_HUB_NUMBER)).as_py() >= 0


def _generate_regular_payments(population: Population, row_count: int) -> np.ndarray:
    """Return exactly `row_count` licit payments."""
    rng = population.rng
    payments = np.concatenate(list(generate_licit_payments(population, row_count / HI_SMALL_ROW_COUNT)))
    if len(payments) < row_count:  # sampling variance can give a small file too few
        payments = np.concatenate([payments, payments[rng.integers(0, len(payments), row_count - len(payments))]])
    return np.delete(payments, rng.choice(len(payments), len(payments) - row_count, replace=False))


def _renumber_pattern_ids(payments: np.ndarray) -> np.ndarray:
    """Return pattern ids that are consecutive in row order, as those of the patterns file are."""
    is_typed = payments["typology"] != UNTYPED
    starts_instance = np.diff(payments["pattern_id"][is_typed], prepend=NO_PATTERN) != 0
    pattern_ids = np.full(len(payments), NO_PATTERN, np.int32)
    pattern_ids[is_typed] = np.cumsum(starts_instance) - 1
    return pattern_ids


def _to_transactions(payments: np.ndarray, population: Population) -> Transactions:
    receiving_currency = payments["currency"].astype(np.int16)
    payment_currency = np.where(payments["is_conversion"], population.currency[payments["src"]], receiving_currency)
    return Transactions(
        src=payments["src"].copy(),
        dst=payments["dst"].copy(),
        time=payments["time"].astype(np.int64) + DEMO_START_TIME,
        amount_paid=_convert_dollars(payments["dollars"], payment_currency),
        amount_received=_convert_dollars(payments["dollars"], receiving_currency),
        payment_currency=payment_currency,
        receiving_currency=receiving_currency,
        payment_format=payments["format"].astype(np.int16),
        accounts=_generate_account_names(population),
        currencies=tuple(name.lower() for name in CURRENCIES),
        formats=tuple(name.lower() for name in PAYMENT_FORMATS),
    )


def _convert_dollars(dollars: np.ndarray, currency: np.ndarray) -> np.ndarray:
    """Return positive amounts in `currency`, rounded to six decimals for Bitcoin and otherwise to two."""
    subunits_per_unit = np.where(currency == BITCOIN_CURRENCY, 1e6, 1e2)
    return np.maximum(np.rint(dollars / DOLLARS_PER_UNIT[currency] * subunits_per_unit), 1) / subunits_per_unit


def _generate_account_names(population: Population) -> pa.Array:
    offsets = np.cumsum(population.rng.integers(1, 80, len(population))) * 16
    numbers = FIRST_ACCOUNT_NUMBER + offsets + (population.currency == BITCOIN_CURRENCY)
    numbers[:HUB_COUNT] = FIRST_HUB_NUMBER + 0x48 * np.arange(HUB_COUNT)
    return pa.array(list(map(_format_account_name, population.bank.tolist(), numbers.tolist())))


def _format_account_name(bank: int, number: int) -> str:
    return f"{bank}_{number:09X}"
