"""Brute-force references for the `scoring_window`, `label_history` and `peers` families, from their definitions.

Each function returns one row's values by column name. Amounts must be in one currency.
"""

import numpy as np

from amlbase.ledger import DAY


def divide(count, total):
    return count / total if total else -1


def compute_reference_window(rows, row, delay):
    payer = rows.src[row]
    payee = rows.dst[row]
    is_visible = (rows.time >= rows.time[row]) & (rows.time <= rows.time[row] + delay)
    is_visible[row] = False
    is_self_loop = rows.src == rows.dst
    masks = {
        "pair": (rows.src == payer) & (rows.dst == payee),
        "reverse_pair": (rows.src == payee) & (rows.dst == payer),
    }
    for role, account in (("payer", payer), ("payee", payee)):
        masks[f"{role}_out"] = (rows.src == account) & ~is_self_loop
        masks[f"{role}_in"] = (rows.dst == account) & ~is_self_loop
        masks[f"{role}_self_loops"] = (rows.src == account) & is_self_loop
    values = {}
    for group, mask in masks.items():
        amounts = rows.amount_paid[mask & is_visible].round(2)
        values[f"window_{group}_count"] = len(amounts)
        values[f"window_{group}_value"] = amounts.sum()
        ratio = (1 + rows.amount_paid[row]) / (1 + amounts.mean()) if len(amounts) else -1
        values[f"window_{group}_value_vs_mean"] = ratio
    return values


def compute_reference_labels(rows, labels, row, delay, time_scale=DAY):
    time = rows.time[row]
    maturity_times = rows.time + max(delay, 1)
    is_matured = (labels >= 0) & (maturity_times <= time)
    is_positive = is_matured & (labels == 1)
    windows = {"6h": time_scale // 4, "1d": time_scale, "4d": 4 * time_scale, "16d": 16 * time_scale}

    def has_account(account):
        return (rows.src == account) | (rows.dst == account)

    def has_pair(first, second):
        return ((rows.src == first) & (rows.dst == second)) | ((rows.src == second) & (rows.dst == first))

    values = {"label_pair_positives": (is_positive & has_pair(rows.src[row], rows.dst[row])).sum()}
    for role, account in (("payer", rows.src[row]), ("payee", rows.dst[row])):
        prefix = f"label_{role}_positive"
        positive_ages = time - maturity_times[is_positive & has_account(account)]
        labeled_ages = time - maturity_times[is_matured & has_account(account)]
        for name, window in windows.items():
            values[f"{prefix}s_{name}"] = (positive_ages < window).sum()
            values[f"{prefix}_rate_{name}"] = divide((positive_ages < window).sum(), (labeled_ages < window).sum())
        values[f"{prefix}_rate"] = divide(len(positive_ages), len(labeled_ages))
        values[f"{prefix}_idle"] = min(positive_ages.min(), windows["16d"]) if len(positive_ages) else -1

        earlier_rows = has_account(account) & (rows.time < time)
        neighbors = {*rows.src[earlier_rows], *rows.dst[earlier_rows]} - {account}
        exposure_ages = [
            time - max(rows.time[has_pair(account, neighbor)].min() + 1, maturity_times[positive_rows].min())
            for neighbor in neighbors
            if (positive_rows := is_positive & has_account(neighbor)).any()
        ]
        for name in ("4d", "16d"):
            values[f"{prefix}_partners_{name}"] = sum(age < windows[name] for age in exposure_ages)
        values[f"{prefix}_partner_share"] = divide(len(exposure_ages), len(neighbors))
    return values


def compute_reference_peers(rows, row):
    is_earlier = rows.time < rows.time[row]
    banks = np.array([name.partition("_")[0] for name in rows.accounts.to_pylist()])
    owners = np.array([owner or f"account {index}" for index, owner in enumerate(rows.account_table["owner"].tolist())])

    def count_equal(*columns):
        return np.logical_and.reduce([is_earlier, *(column == column[row] for column in columns)]).sum()

    def compute_currency_fraction(column):
        return divide(count_equal(column, rows.payment_currency), count_equal(column))

    return {
        "peer_payer_currency_share": compute_currency_fraction(rows.src),
        "peer_bank_currency_share": compute_currency_fraction(banks[rows.src]),
        "peer_owner_currency_share": compute_currency_fraction(owners[rows.src]),
        "peer_payer_bank_share": divide(count_equal(banks[rows.src]), count_equal()),
        "peer_payee_bank_share": divide(count_equal(banks[rows.dst]), count_equal()),
        "peer_same_amount_count": min(count_equal(rows.src, rows.amount_paid.astype(np.float32)), 8),
        "peer_owner_pair_count": min(count_equal(owners[rows.src], owners[rows.dst]), 8),
    }
