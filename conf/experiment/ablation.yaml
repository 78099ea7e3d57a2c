# @package _global_
# A sweep that excludes one group of feature columns per job, and prints each job's validation metrics.
features: history
models: [xgboost]
references: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      without: >-
        null,fan,degree,scatter-gather,temp-cycle,lc-cycle,gfp_patterns,vertex_stats,absolute_time,
        raw,pair,account,scheme,habits,digits
