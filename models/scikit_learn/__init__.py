"""The adapter that turns a scikit-learn classifier into a `Model`."""
