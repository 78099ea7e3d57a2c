"""A compact record of a ledger, by which `predict` recognizes the files that continue it. It holds no account name."""

import base64
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from amlbase.ledger import Transactions

MAX_FILTER_ACCOUNT_COUNT = 250_000  # the accounts with the most rows are recorded
FILTER_BITS_PER_ACCOUNT = 12  # with HASH_COUNT, a false positive rate of 0.3%
HASH_COUNT = 8
MIN_FILTER_BYTES = 1_024
MAX_SAMPLE_COUNT = 512
# Unrelated files share a few ids by chance. All demo datasets share their hubs, which pay about a tenth of the rows.
MIN_SHARED_ROW_FRACTION = 0.25


@dataclass(frozen=True)
class LedgerSketch:
    """A ledger's period, row density and account set, as an export's manifest stores them.

    Attributes:
        start_time: The time of the earliest row, in epoch seconds like all times.
        end_time: The time of the latest row.
        max_gap_seconds: The longest interval between consecutive rows. The first 5% and the last 10% of the rows are
            excluded, because a ledger may start and end sparsely.
        max_final_gap_seconds: The longest such interval among the last 1% of the rows.
        rows_per_sample: The number of rows that each of `sampled_times` represents.
        sampled_times: The time of every `rows_per_sample`-th row in time order.
        account_filter: A Bloom filter of the account names without leading zeros, in Base64.
    """

    start_time: int
    end_time: int
    max_gap_seconds: int
    max_final_gap_seconds: int
    rows_per_sample: int
    sampled_times: list[int]
    account_filter: str

    @classmethod
    def from_transactions(cls, rows: Transactions) -> Self:
        """Summarize `rows`, which must not be empty and may be in any order."""
        times = np.sort(rows.time)
        gaps = np.diff(times)
        interior_gaps = gaps[len(gaps) // 20 : len(gaps) - len(gaps) // 10]
        final_gaps = gaps[-1 - len(gaps) // 100 :]
        rows_per_sample = math.ceil(len(times) / MAX_SAMPLE_COUNT)
        return cls(
            start_time=int(times[0]),
            end_time=int(times[-1]),
            max_gap_seconds=int(interior_gaps.max(initial=0)),
            max_final_gap_seconds=int(final_gaps.max(initial=0)),
            rows_per_sample=rows_per_sample,
            sampled_times=times[::rows_per_sample].tolist(),
            account_filter=_build_account_filter(rows),
        )

    def count_samples(self, start_time: np.ndarray | int, stop_time: np.ndarray | int) -> np.ndarray:
        """Return the number of sampled rows with start_time <= time < stop_time."""
        return np.searchsorted(self.sampled_times, stop_time) - np.searchsorted(self.sampled_times, start_time)

    def has_accounts_of(self, rows: Transactions) -> bool:
        """Return whether at least MIN_SHARED_ROW_FRACTION of `rows` have a payer or payee in this ledger."""
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.account_filter), np.uint8))
        is_in_filter = bits[_compute_bit_indices(rows.accounts, len(bits))].all(axis=0)
        return has_shared_accounts(rows, is_in_filter)


def has_shared_accounts(rows: Transactions, is_shared: np.ndarray) -> bool:
    """Return whether at least MIN_SHARED_ROW_FRACTION of `rows` have a shared payer or payee.

    `is_shared` is a boolean mask over `rows.accounts`.
    """
    return bool((is_shared[rows.src] | is_shared[rows.dst]).mean() >= MIN_SHARED_ROW_FRACTION)


def strip_leading_zeros(accounts: pa.Array) -> pa.Array:
    """Return the "BANK_NUMBER" names without the number's leading zeros, which parsing it as an integer drops."""
    return pc.replace_substring_regex(accounts, r"^([^_]*_)0+(\d)", r"\1\2")


def _build_account_filter(rows: Transactions) -> str:
    row_counts = np.bincount(rows.src, minlength=len(rows.accounts))
    row_counts += np.bincount(rows.dst, minlength=len(rows.accounts))
    accounts = rows.accounts.take(np.argsort(-row_counts, kind="stable")[:MAX_FILTER_ACCOUNT_COUNT])
    byte_count = max(len(accounts) * FILTER_BITS_PER_ACCOUNT // 8, MIN_FILTER_BYTES)
    bits = np.zeros(8 * byte_count, bool)
    bits[_compute_bit_indices(accounts, len(bits))] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def _compute_bit_indices(accounts: pa.Array, bit_count: int) -> np.ndarray:
    """Return shape (HASH_COUNT, account count), by double hashing. Stored filters depend on these values."""
    names = strip_leading_zeros(accounts).cast(pa.binary()).to_pylist()
    digests = b"".join(map(xxhash.xxh3_64_digest, names))
    offsets, strides = np.frombuffer(digests, ">u4").astype(np.int64).reshape(-1, 2).T
    return (offsets + np.arange(HASH_COUNT)[:, None] * (strides | 1)) % bit_count  # a stride of 0 would set one bit
