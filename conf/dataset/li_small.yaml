# IBM's AMLworld LI-Small, downloaded from Kaggle on first use.

source: amlworld  # Selects a download.
name: LI-Small    # The AMLworld dataset, and its name in the export's paths.
accounts: null    # `true` for the published account table, or the path of another one.
