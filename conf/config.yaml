# How Hydra runs every command. A command's keys and defaults come from its config dataclass in train/commands/.
# `amlbase COMMAND --cfg job` lists them, and docs/reference.md explains them.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:store,store}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  job:
    name: amlbase
    chdir: false
  callbacks:
    sweep_monitor:
      _target_: amlbase.train.cli.sweep_monitor.SweepStartCallback
