# Slurm. senone submits and polls the jobs itself, with the settings in site.yaml.
executor: slurm
seconds-between-status-checks: 2
jobs: 200
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60
