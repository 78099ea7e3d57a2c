# @package _global_
# The two boosters of AMLworld-Compact, with its split, stopping rules and tuned parameters: LI-Small's for
# `dataset=li_small` (`conf/tuned/release_li_small.yaml`), and HI-Small's for any other data.
split: file
view: published
threshold_rule: grid
lightgbm:
  rounds: 832
  patience: 20
  keep_best_round: true
  easy_share: 1.0
  few_illicit_rows: 0
  params:
    num_leaves: 751
    learning_rate: 0.00751730277731074
    reg_lambda: 6.649684351684848
    scale_pos_weight: 2.227899954065742
    reg_alpha: 1.2383385273919956
    subsample: 0.6931621692775637
    subsample_freq: 0  # as in AMLworld-Compact, so subsample has no effect
    colsample_bytree: 1.0
    max_delta_step: 0.0
    min_sum_hessian_in_leaf: 0.001
  typology:
    rounds: 104
    seeded: false
    params:
      num_leaves: 6
      learning_rate: 0.09823830598573126
      reg_lambda: 0.1962883168350607
      reg_alpha: 0.10195434848303123
      colsample_bytree: 1.0
xgboost:
  rounds: 176
  patience: 20
  keep_best_round: false
  version_independent: false
  easy_share: 1.0
  few_illicit_rows: 0
  params:
    max_depth: 12
    learning_rate: 0.07881696984003195
    reg_lambda: 1.1782170989317098
    scale_pos_weight: 7.141728254666383
    colsample_bytree: 0.5267957698115383
    subsample: 0.8599728422796916
    max_delta_step: 0.0
  typology:
    rounds: 240
    seeded: false
    params:
      max_depth: 6
      learning_rate: 0.10545547059983038
      reg_lambda: 1.3556942289918814
      colsample_bytree: 0.7090424110615253
      subsample: 0.9802459213184516
