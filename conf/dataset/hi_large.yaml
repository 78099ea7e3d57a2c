# IBM's AMLworld HI-Large, downloaded from Kaggle on first use.

source: amlworld  # Selects a download.
name: HI-Large    # The AMLworld dataset, and its name in the export's paths.
accounts: null    # `true` for the published account table, or the path of another one.
