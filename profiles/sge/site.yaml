# Your Grid Engine cluster. senone queries the scheduler for each empty value, and
# `snakemake --profile sge -n` shows the result. A value in this file takes precedence.
scheduler: sge
queue:                 # The queue, such as all.q. If it is empty, Grid Engine selects one.
account:               # The project, for qsub -P.
max_minutes:           # The time limit of one job, such as 2880 or 48:00:00.
parallel_environment:  # It must allocate all slots on one host, as smp usually does.
memory_resources:      # The resources that request memory, such as [mem_free, ram_free] or [h_vmem].
options:               # Further qsub options, such as -l arch=lx-amd64.
gpus:                  # The maximum number of GPUs for one job. With 0, networks train on CPUs.
gpu_queue:             # The queue for GPU jobs.
gpu_resource:          # The consumable resource for a GPU, such as gpu.
gpu_options:           # Further qsub options for GPU jobs only.
gpu_devices:           # A shell expression for CUDA_VISIBLE_DEVICES, such as $(free-gpu).
