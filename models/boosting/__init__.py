"""Gradient-boosted trees: LightGBM, XGBoost, the two-stage `Stacked` model and the typology classifier.

Each library has a model (settings and search space), an adapter (the calls into the library) and a parser (its trees
in the form that `TreePredictor` reads). `Booster` holds the training and prediction logic that the models share.
"""
