"""Generated card payments with dates only, in which fraud occurs at terminals that are compromised for weeks."""

import numpy as np
import pandas as pd

from support.commands import load_arrays

DAY_COUNT = 120
CARD_KEYS = {
    "columns": {"time": "day", "from_account": "payer", "to_account": "payee", "amount": "amount", "label": "fraud"},
    "time_format": "days",
    "time_scale": "4d",
    "seeds": [1],
    "threads": 1,
    "device": "cpu",
}


def generate_card_payments(row_count=4_000, seed=0):
    """Return rows in time order. A fraud has a slightly larger amount, so its terminal's labels say far more."""
    rng = np.random.default_rng(seed)
    days = np.sort(rng.integers(0, DAY_COUNT, row_count))
    terminals = rng.integers(0, 60, row_count)
    compromised_days = days - rng.permutation(np.linspace(-40, 500, 60))[terminals]
    is_fraud = (compromised_days >= 0) & (compromised_days < 60)
    amounts = (rng.lognormal(4, 1, row_count) * np.where(is_fraud, 1.5, 1)).round(2)
    payers = rng.integers(100, 300, row_count)
    return pd.DataFrame({"day": days, "payer": payers, "payee": terminals, "amount": amounts, "fraud": is_fraud * 1})


def load_test_probabilities(result):
    """Return the only model's and seed's test probabilities as float64, indexed by row."""
    directory = next((result.folder / "ml_baselines/test_probs").iterdir())
    (scores,) = load_arrays(directory, "*/seed_1.npy").values()
    return pd.Series(scores.astype(np.float64), np.load(directory / "test_rows.npy"))
