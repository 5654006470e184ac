"""Grid Engine and Slurm: the site, and the jobs that an experiment has there."""
