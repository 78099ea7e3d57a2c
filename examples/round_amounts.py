"""Add a custom feature family to the Graph Feature Preprocessor (GFP) features.

python examples/round_amounts.py
amlbase train -m model=xgboost 'features=[gfp],[gfp,examples.round_amounts.ROUND_AMOUNTS]'
"""

import numpy as np

import amlbase


def round_amounts(rows: amlbase.Transactions) -> np.ndarray:
    """One value per row and column. Under view=past it may use the row itself and strictly earlier rows."""
    return np.column_stack([rows.amount_paid % 100 == 0, rows.amount_paid % 1])


ROUND_AMOUNTS = amlbase.FeatureFamily("Round", ["is_whole_hundreds", "cents"], round_amounts, version=1)

if __name__ == "__main__":
    data = amlbase.load("demo", rows=10_000, features=["gfp", ROUND_AMOUNTS])
    result = amlbase.run(data, models=["xgboost"], seeds=[42])
    print(result.table)
