# Grid Engine. What differs between sites is in site.yaml.
__use_yte__: true
__definitions__:
  - import shlex, sys
  - script = f"{shlex.quote(sys.executable)} -m senone.cluster.sge"

executor: cluster-generic
cluster-generic-submit-cmd: ?f"{script} submit"
cluster-generic-status-cmd: ?f"{script} status"
cluster-generic-cancel-cmd: qdel
seconds-between-status-checks: 2
jobs: 200
local-cores: 2
retries: 2
latency-wait: 60
