"""The built-in feature families and the feature sets that `features=` names."""
