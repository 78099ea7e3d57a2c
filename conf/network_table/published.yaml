# @package _global_
# The default networks with look-ahead, as in their papers.
view: published
models: [pna, fraudgt, gcpal]
seeds: [42, 123, 456]
