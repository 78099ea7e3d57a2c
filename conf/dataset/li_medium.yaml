# IBM's AMLworld LI-Medium, downloaded from Kaggle on first use.

source: amlworld  # Selects a download.
name: LI-Medium   # The AMLworld dataset, and its name in the export's paths.
accounts: null    # `true` for the published account table, or the path of another one.
