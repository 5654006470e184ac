"""Load the plan, and install the hooks that lock and run the experiment. See docs/resuming.md."""

import gc

from senone.execution.hooks import install_hooks, load_plan

gc.set_threshold(100_000)  # A large corpus, and a DAG of thousands of jobs, are all live objects.
PLAN = load_plan(workflow, config)
install_hooks(workflow, PLAN)
config.clear()
config.update(PLAN.serialize_config())
