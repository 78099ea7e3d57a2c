# @package _global_
# The networks' table: a sweep with one job per file of network_table/. `compare` then scores its exports.
split: day
references: false
gin_eu: {_target_: gin, edge_updates: true}
plain_pna: {_target_: pna, edge_updates: false, reverse: false, ports: false}
multi_gin_eu: {_target_: gin, edge_updates: true, reverse: true, ports: true}
mega_pna: {_target_: pna, mega: true, ports: false}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +network_table: published,variants,past
