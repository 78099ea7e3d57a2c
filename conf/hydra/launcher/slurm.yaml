# One GPU per job. Add your cluster's settings, as in hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm

timeout_min: 120
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
max_num_timeout: 3  # a requeued network resumes from its checkpoint
