# @package _global_
# The default networks on strictly earlier rows.
view: past
models: [pna, fraudgt, gcpal]
seeds: [42, 123, 456]
