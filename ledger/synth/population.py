"""The demo dataset's accounts, and the records of their payments. The constants are measured on HI-Small."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amlbase.ledger.transactions import DAY, MINUTE, NO_PATTERN, UNTYPED


class CurrencyStatistics(NamedTuple):
    """A currency's exchange rate and frequency in HI-Small."""

    dollars_per_unit: float
    thousands_of_rows: int


HI_SMALL_ROW_COUNT = 5_078_345
HI_SMALL_ACCOUNT_COUNT = 515_088
SIMULATED_DAY_COUNT = 10
TICK_SECONDS = 30 * MINUTE  # the step of AMLworld's simulator, whose rows are ordered by tick and then by payer
# Accounts are numbered in this order, so the Bitcoin rows end each tick.
CURRENCIES = {
    "US Dollar": CurrencyStatistics(1.0, 1895),
    "Euro": CurrencyStatistics(1.172, 1168),
    "Yuan": CurrencyStatistics(0.1493, 214),
    "Yen": CurrencyStatistics(0.009488, 155),
    "Rupee": CurrencyStatistics(0.01362, 190),
    "Ruble": CurrencyStatistics(0.01285, 155),
    "UK Pound": CurrencyStatistics(1.292, 181),
    "Canadian Dollar": CurrencyStatistics(0.758, 140),
    "Australian Dollar": CurrencyStatistics(0.7078, 137),
    "Mexican Peso": CurrencyStatistics(0.0473, 110),
    "Brazil Real": CurrencyStatistics(0.1771, 71),
    "Swiss Franc": CurrencyStatistics(1.093, 235),
    "Shekel": CurrencyStatistics(0.2961, 192),
    "Saudi Riyal": CurrencyStatistics(0.2666, 89),
    "Bitcoin": CurrencyStatistics(11_874.0, 146),
}
DOLLARS_PER_UNIT = np.array([currency.dollars_per_unit for currency in CURRENCIES.values()])
BITCOIN_CURRENCY = list(CURRENCIES).index("Bitcoin")
HUB_COUNT = len(CURRENCIES)  # the first accounts are hubs, whose id is the code of their currency
HUB_BANK = 70
PAYMENT_FORMATS = ("Cheque", "Credit Card", "Cash", "ACH", "Wire", "Reinvestment", "Bitcoin")
CHEQUE, CARD, CASH, ACH, WIRE, REINVESTMENT, BITCOIN_FORMAT = range(len(PAYMENT_FORMATS))

PAYMENT_DTYPE = np.dtype(
    [
        ("src", "i4"),
        ("dst", "i4"),
        ("time", "i4"),  # seconds from the start of the simulation
        ("dollars", "f8"),
        ("currency", "i1"),  # the receiving currency; a conversion is paid in the account's currency
        ("format", "i1"),
        ("is_conversion", "?"),
        ("label", "i1"),
        ("typology", "i1"),
        ("pattern_id", "i4"),
        ("sort_key", "i8"),  # from `compute_sort_keys`
    ]
)


@dataclass(frozen=True)
class Population:
    """The accounts, and the random number generator for all sampling. The order of its draws defines the output.

    Attributes:
        currency: Per account, an index into CURRENCIES. It is ascending after the hubs.
        bank: Per account, the number of its bank.
    """

    rng: np.random.Generator
    currency: np.ndarray
    bank: np.ndarray

    @classmethod
    def from_account_count(cls, account_count: int, rng: np.random.Generator) -> "Population":
        """Generate the hubs and about `account_count` other accounts, at least four per currency."""
        weights = np.array([currency.thousands_of_rows for currency in CURRENCIES.values()], float)
        counts = np.maximum(4, account_count * weights / weights.sum()).astype(int)
        codes = np.arange(len(CURRENCIES))
        currency = np.concatenate([codes, np.repeat(codes, counts)]).astype(np.int8)
        bank_count = max(account_count / 15, 20)
        bank = 100 + (rng.random(len(currency)) ** 4 * bank_count).astype(np.int32)
        bank[:HUB_COUNT] = HUB_BANK
        return cls(rng, currency, bank)

    def __len__(self) -> int:
        return len(self.currency)

    @property
    def non_hub_accounts(self) -> np.ndarray:
        return np.arange(HUB_COUNT, len(self))

    def sample_accounts(self, count: int) -> np.ndarray:
        """Return `count` accounts other than the hubs, sampled uniformly with replacement."""
        return self.rng.integers(HUB_COUNT, len(self), count)

    def sample_same_currency_accounts(self, accounts: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return for each of `accounts` one of the sorted `candidates`, of the same currency if there is one."""
        offsets = np.searchsorted(self.currency[candidates], np.arange(len(CURRENCIES) + 1))
        starts = offsets[self.currency[accounts]]
        stops = offsets[self.currency[accounts] + 1]
        indices = starts + (self.rng.random(len(accounts)) * (stops - starts)).astype(int)
        return candidates[np.minimum(indices, len(candidates) - 1)]

    def sample_times(self, count: int, span_seconds: int = SIMULATED_DAY_COUNT * DAY) -> np.ndarray:
        """Return `count` uniform times in [0, `span_seconds`), in seconds that are multiples of a minute."""
        return self.rng.integers(0, span_seconds // MINUTE, count) * MINUTE

    def create_payments(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, dollars: np.ndarray, payment_format: np.ndarray | int
    ) -> np.ndarray:
        """Return PAYMENT_DTYPE records of licit payments in the payee's currency. Bitcoin overrides the format."""
        payments = np.zeros(len(src), PAYMENT_DTYPE)
        payments["src"] = src
        payments["dst"] = dst
        payments["time"] = time
        payments["dollars"] = dollars
        payments["currency"] = self.currency[dst]
        payments["format"] = np.where(payments["currency"] == BITCOIN_CURRENCY, BITCOIN_FORMAT, payment_format)
        payments["typology"] = UNTYPED
        payments["pattern_id"] = NO_PATTERN
        payments["sort_key"] = compute_sort_keys(time, src)
        return payments

    def insert_conversions(self, payments: np.ndarray) -> np.ndarray:
        """Return `payments`, each one in a foreign currency preceded by a licit self-transfer that converts it."""
        is_foreign = payments["currency"] != self.currency[payments["src"]]
        payments, conversions = duplicate_payments(payments, is_foreign)
        payments["dst"][conversions] = payments["src"][conversions]
        payments["format"][conversions] = ACH
        payments["is_conversion"][conversions] = True
        payments["label"][conversions] = 0
        payments["typology"][conversions] = UNTYPED
        return payments


def duplicate_payments(payments: np.ndarray, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `payments` with each selected one twice in a row, and the index of the first copy of each pair."""
    first_copies = np.flatnonzero(is_selected) + np.arange(is_selected.sum())
    return np.repeat(payments, 1 + is_selected), first_copies


def compute_sort_keys(time: np.ndarray, account: np.ndarray) -> np.ndarray:
    """Return the int64 keys of the file's row order: by the tick of `time`, and then by `account`."""
    return np.asarray(time, np.int64) // TICK_SECONDS << 32 | account
