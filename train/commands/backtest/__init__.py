"""The `backtest` command: retraining and testing over rolling origins."""
