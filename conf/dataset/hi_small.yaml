# IBM's AMLworld HI-Small, downloaded from Kaggle on first use.
source: amlworld
name: HI-Small
accounts: null  # true for the published account table, or the path of another one
