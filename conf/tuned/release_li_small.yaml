# @package _global_
# AMLworld-Compact's tuned parameters for LI-Small, which override those of experiment=release.
lightgbm:
  rounds: 283
  params:
    num_leaves: 8725
    learning_rate: 0.01242356401859725
    reg_lambda: 1.7320935705726535
    scale_pos_weight: 1.595359064119575
    reg_alpha: 1.4794167658658475
    subsample: 0.727897201859206
  typology:
    rounds: 226
    params:
      num_leaves: 8
      learning_rate: 0.12252422625149968
      reg_lambda: 0.01045557971536039
      reg_alpha: 0.027113959027491415
xgboost:
  rounds: 870
  params:
    max_depth: 12
    learning_rate: 0.011720211102112705
    reg_lambda: 0.2924194013191885
    scale_pos_weight: 4.755316822242896
    colsample_bytree: 0.5668553852998093
    subsample: 0.6931116165361604
  typology:
    rounds: 112
    params:
      max_depth: 3
      learning_rate: 0.03509086834390446
      reg_lambda: 9.491573077960005
      colsample_bytree: 0.8512457696083077
      subsample: 0.9837398374936479
