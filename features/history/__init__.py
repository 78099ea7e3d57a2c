"""Features of a row's whole past: the families `history` and `habits`, and aggregates of first-stage scores."""
