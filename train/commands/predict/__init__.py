"""The `predict` command: its config, the history that it reads and the alerts that it writes."""
