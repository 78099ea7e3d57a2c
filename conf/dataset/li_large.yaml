# IBM's AMLworld LI-Large, downloaded from Kaggle on first use.
source: amlworld
name: LI-Large
accounts: null  # true for the published account table, or the path of another one
