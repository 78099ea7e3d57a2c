"""Scores that indicate which negative test rows a model is likely to flag, for drawing coresets.

They are fitted to the test labels, so they must never be used as predictions.
"""

import numpy as np

from amlbase.ledger import Transactions


def compute_naive_bayes_scores(
    transactions: Transactions, test_rows: np.ndarray, test_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two float32 naive Bayes scores for each of `test_rows`, which are indices into `transactions`.

    The first uses the payment format and the amount. The second also uses the number of transactions from the row's
    payer to its payee, in the whole file and outside the test set.
    """
    inverse_positive_rate = len(test_rows) / max(test_labels.sum(), 1)

    def compute_log_rates(bins: np.ndarray) -> np.ndarray:
        smoothed_rates = (np.bincount(bins, test_labels) + 1) / (np.bincount(bins) + inverse_positive_rate)
        return np.log(smoothed_rates, dtype=np.float32)[bins]

    pair_keys = transactions.src.astype(np.int64) * len(transactions.accounts) + transactions.dst
    test_pairs, pair_indices, test_counts = np.unique(pair_keys[test_rows], return_inverse=True, return_counts=True)
    pair_keys.sort()
    file_counts = np.searchsorted(pair_keys, test_pairs, "right") - np.searchsorted(pair_keys, test_pairs)

    basic_score = compute_log_rates(transactions.payment_format[test_rows])
    basic_score += compute_log_rates(_to_log2_bins(transactions.amount_paid[test_rows]))
    pair_score = compute_log_rates(_to_log2_bins(file_counts)[pair_indices])
    pair_score += compute_log_rates(_to_log2_bins(file_counts - test_counts)[pair_indices])
    return basic_score, basic_score + pair_score


def compute_account_illicit_rates(
    transactions: Transactions, test_rows: np.ndarray, file_labels: np.ndarray
) -> np.ndarray:
    """Return, for each of `test_rows`, the illicit fraction of its payer's transactions plus that of its payee's."""
    account_count = len(transactions.accounts)

    def count_by_account(selection: np.ndarray | slice) -> np.ndarray:
        outgoing_counts = np.bincount(transactions.src[selection], minlength=account_count)
        return outgoing_counts + np.bincount(transactions.dst[selection], minlength=account_count)

    rates = (count_by_account(file_labels == 1) / np.maximum(count_by_account(slice(None)), 1)).astype(np.float32)
    return rates[transactions.src[test_rows]] + rates[transactions.dst[test_rows]]


def _to_log2_bins(values: np.ndarray) -> np.ndarray:
    return np.log2(1 + values).astype(np.int64)
