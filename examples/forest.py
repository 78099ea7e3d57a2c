"""Compare a scikit-learn classifier with XGBoost under the same evaluation protocol.

python examples/forest.py
amlbase train -m model=forest +forest._target_=examples.forest.forest +forest.trees=10,30
"""

from sklearn.ensemble import RandomForestClassifier

import amlbase


def forest(trees: int = 50) -> RandomForestClassifier:
    """Return an unfitted random forest with `trees` trees. amlbase sets its `random_state` for each seed."""
    return RandomForestClassifier(n_estimators=trees, min_samples_leaf=3)


if __name__ == "__main__":
    data = amlbase.load("demo", rows=10_000)
    result = amlbase.run(data, models=["xgboost", forest()], seeds=[42, 123])
    print(result.table)
