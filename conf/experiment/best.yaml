# @package _global_
# The configuration with the best validation metrics under `view=past`. Its members train for more rounds and are more
# regularized than the default boosters, which is more robust to drift. They are weighted and calibrated on validation.
features: [history, peers]
without: gfp_patterns # beside the history columns, they add nothing on any dataset tried
models: [lightgbm, xgboost, stacked]
ensemble: weighted
lightgbm:
  separate_patterns: true
  rounds: 250
  patience: 50
  params:
    extra_trees: true
    num_leaves: 31
    learning_rate: 0.1
    subsample: 0.8
    colsample_bytree: 0.4
xgboost:
  separate_patterns: true
  rounds: 200
  keep_best_round: true
  column_share: 0.35
  params:
    max_depth: 6
    learning_rate: 0.1
    reg_lambda: 20.0
    scale_pos_weight: 1.0
    subsample: 0.85
    colsample_bytree: 0.3
stacked:
  separate_patterns: true
