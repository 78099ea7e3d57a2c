# @package _global_
# No overrides: every key has its default value.
