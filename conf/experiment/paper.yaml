# @package _global_
# The protocol of the GFP paper: rows sorted by time, and features that depend on all rows of their batch.
# The paper lists neither its tuned parameters nor its vertex statistics, so these values were selected on the
# validation set of HI-Small.
split: time
view: published
# As in IBM's preprocessing. With epoch times, Snap ML's relative cutoff sets the variance, skew and kurtosis of the
# time column to 0.
time_origin: first_row
# With absolute times, trees overfit to each training day and then flag the weekly payments of later days.
without: absolute_time
gfp:
  vertex_stats_feats: [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]  # adds the minimum and the maximum
lightgbm:
  rounds: 300
  column_share: 1.0
  patience: 50
  params: {num_leaves: 63, learning_rate: 0.08, reg_lambda: 10.0, max_bin: 31}
xgboost:
  rounds: 300
  column_share: 1.0
  keep_best_round: true
  params: {max_depth: 8, learning_rate: 0.08, reg_lambda: 10.0, max_bin: 48}
