"""The `tune` command: its config, the search spaces that models declare, and the search."""
