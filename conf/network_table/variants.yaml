# @package _global_
# The other published variants of Multi-GNN, with look-ahead.
view: published
models: [gin, gin_eu, plain_pna, multi_gin_eu, mega_pna]
seeds: [42]
