# IBM's AMLworld HI-Medium, downloaded from Kaggle on first use.
source: amlworld
name: HI-Medium
accounts: null  # true for the published account table, or the path of another one
