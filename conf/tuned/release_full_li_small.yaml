# @package _global_
# For LI-Small, experiment=release_full uses the same booster parameters as experiment=release.
defaults:
  - release_li_small
