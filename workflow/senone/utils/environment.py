"""Names of the environment variables that a run sets for its jobs."""

# The absolute path of the run's plan. Every process of a run inherits it.
PLAN_VARIABLE = "SENONE_PLAN"
# The job's name, GPU count and time limit in minutes. They are set for cluster jobs only.
JOB_NAME_VARIABLE = "SENONE_JOB_NAME"
JOB_GPUS_VARIABLE = "SENONE_JOB_GPUS"
JOB_MINUTES_VARIABLE = "SENONE_JOB_MINUTES"
