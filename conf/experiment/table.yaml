# @package _global_
# The seven models of the AMLworld paper's results table, under the protocol of `experiment=paper`.
defaults:
  - paper
  - _self_

models: [gin, gin_eu, plain_pna, raw_lightgbm, raw_xgboost, lightgbm, xgboost]
gin_eu: {_target_: gin, edge_updates: true}
plain_pna: {_target_: pna, edge_updates: false, reverse: false, ports: false}
raw_lightgbm: {_target_: lightgbm, features: raw}
raw_xgboost: {_target_: xgboost, features: raw}
