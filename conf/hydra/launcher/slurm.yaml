# A Slurm array with a task for each job. Needs the `slurm` extra.
# Set your cluster's own values too, such as hydra.launcher.partition=NAME.
defaults:
  - submitit_slurm

name: hrleval
cpus_per_task: 2
mem_gb: 4
timeout_min: 60
signal_delay_s: 30
max_num_timeout: 10  # A job that is pre-empted or runs out of time is requeued, and resumes.
