"""One module per command, each with its config dataclass."""
