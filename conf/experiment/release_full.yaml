# @package _global_
# All three models of AMLworld-Compact: the two boosters of `experiment=release`, and GCPAL.
defaults:
  - release
  - _self_

models: [lightgbm, xgboost, gcpal]
gcpal:
  log_inputs: false
  all_statistics: true
  edge_attributes: false
  role_sums: false
  initial_eps: 0.0
  reach: 5
  pretraining: {rows_per_step: 4096, rows: 500000000}
  typology:
    rounds: 50
    seeded: false
    params: {num_leaves: 31, learning_rate: 0.1, reg_lambda: 0.0, colsample_bytree: 1.0}
