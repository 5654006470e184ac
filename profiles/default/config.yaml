# Settings for every run, local or on a cluster. They override those of a --profile.
__use_yte__: true
__definitions__:
  - import os, sys
  - from senone.execution.storage import redirect_unusable_cache
  - from senone.execution.config_files import install_config_check
  - redirect_unusable_cache()
  - install_config_check()

# Under a cluster profile, `cores` would limit each job's threads to the login node's core count.
?if not (os.environ.get("SNAKEMAKE_PROFILE") or any(a.startswith("--profile") for a in sys.argv)):
  cores: all

# Snakemake's lock remains after a run is killed. senone uses flock instead, which is released.
nolock: true
rerun-incomplete: true
# A change of code or environment triggers no rerun. Each stage has a version in its params instead.
rerun-triggers: [mtime, params, input]
scheduler: greedy
