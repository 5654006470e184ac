# Your Slurm cluster. senone queries the scheduler for each empty value, and
# `snakemake --profile slurm -n` shows the result. A value in this file takes precedence.
scheduler: slurm
queue:         # The partition. If it is empty, Slurm uses its default partition.
account:       # The account, for sbatch --account.
max_minutes:   # The time limit of one job, such as 2880 or 48:00:00.
options:       # Further sbatch options, such as --qos=long.
gpus:          # The maximum number of GPUs for one job. With 0, networks train on CPUs.
gpu_queue:     # The partition for GPU jobs.
gpu_resource:  # The GRES for a GPU, such as gpu:a100-80gb.
gpu_options:   # Further sbatch options for GPU jobs only, such as --constraint=ampere.
