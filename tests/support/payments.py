"""A small bank's payments, with zero-padded account ids, and the settings of the cheapest run on them."""

import numpy as np
import pandas as pd

ACCOUNTS = np.array([f"{number:06d}" for number in range(1, 61)])
SINGLE_RUN_SETTINGS = {
    "models": ["xgboost"],
    "seeds": [1],
    "references": False,
    "threads": 1,
    "device": "cpu",
    "xgboost": {"rounds": 6, "typology": {"rounds": 0}},
    "gfp": {"lc-cycle": False, "temp-cycle": False},  # cycles are costly among so few accounts
}


def generate_payments(day_count=20, rows_per_day=40):
    """Return rows in time order from Monday 2024-01-01. Large amounts are often illicit."""
    rng = np.random.default_rng(0)
    row_count = day_count * rows_per_day
    seconds = np.sort(rng.integers(0, day_count * 86_400, row_count))
    amounts = rng.lognormal(4, 1, row_count).round(2)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"),
            "from_account": rng.choice(ACCOUNTS, row_count),
            "to_account": rng.choice(ACCOUNTS, row_count),
            "amount": amounts,
            "label": ((amounts > 120) & (rng.random(row_count) < 0.6)).astype(int),
        }
    )
