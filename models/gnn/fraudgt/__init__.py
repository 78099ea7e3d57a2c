"""FraudGT (Lin et al., 2024): a graph transformer on the account graph, whose edges bias and gate the attention."""
