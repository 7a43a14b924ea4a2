# SLURM job arrays. A job that reaches its time limit is queued again, and resumes.
defaults:
  - submitit_slurm

name: carom
nodes: ${trainer.num_nodes}
tasks_per_node: ${slurm_tasks:${trainer.num_nodes},${trainer.devices}}
gpus_per_node: ${trainer.devices}
cpus_per_task: 10
mem_gb: 48
timeout_min: 240
max_num_timeout: 20
array_parallelism: 32
stderr_to_stdout: true
