"""Graphs and their inputs as torch tensors, for the built-in networks and for custom ones."""
