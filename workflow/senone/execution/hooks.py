"""Connect an experiment's plan and run to Snakemake."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import snakemake.workflow
from snakemake.logging import logger

from senone.cluster.site_check import complete_site
from senone.cluster.site_file import read_site
from senone.execution.config_files import reread_config
from senone.execution.job_scheduler import ExperimentScheduler
from senone.execution.persistence import install_persistence
from senone.execution.profiles import find_site_file
from senone.execution.quoting import install_shell_quoting
from senone.execution.script_runner import install_script_runner
from senone.execution.storage import check_writable
from senone.experiment.plan import Plan, create_plan, read_plan
from senone.experiment.run import Run
from senone.utils.environment import PLAN_VARIABLE
from senone.utils.errors import InputError
from senone.utils.torch_install import has_gpu_build


def load_plan(workflow: Any, config: Mapping[str, Any]) -> Plan:
    """Create the plan from `config` in the main process, or read it in a submitted job."""
    try:
        if _is_submitted_job(workflow):  # So the config may be edited while jobs are queued.
            return read_plan(Path(os.environ[PLAN_VARIABLE]))
        return _create_plan(workflow, config)
    except InputError as error:
        sys.exit(f"Error: {error}")


def _is_submitted_job(workflow: Any) -> bool:
    return bool(workflow.remote_exec or workflow.subprocess_exec)


def _create_plan(workflow: Any, config: Mapping[str, Any]) -> Plan:
    is_dry_run = workflow.output_settings.dryrun
    check_writable(Path(".snakemake"))  # Snakemake needs it even for a dry run.
    settings = reread_config(workflow, config)
    site = None
    may_use_gpus = True
    if site_file := find_site_file():
        site = complete_site(read_site(site_file), is_dry_run, logger.warning)
        # Under conda the jobs have another PyTorch, which only they can test.
        may_use_gpus = bool(workflow.deployment_settings.deployment_method) or has_gpu_build()
    plan = create_plan(settings, site, may_use_gpus)
    if not is_dry_run:
        check_writable(plan.paths.run_directory)
    if plan.job_count != plan.experiment.job_count:
        logger.warning(
            f"This experiment keeps the {plan.job_count} jobs of its first run, "
            f"not {plan.experiment.job_count}."
        )
    return plan


def install_hooks(workflow: Any, plan: Plan) -> None:
    """Replace the parts of Snakemake that docs/architecture.md lists."""
    run = Run(plan)
    install_persistence(workflow, plan.paths.run_directory)
    install_script_runner(_is_submitted_job(workflow))
    install_shell_quoting()
    snakemake.workflow.JobScheduler = partial(ExperimentScheduler, run)

    def report_failures() -> None:
        run.release_scheduler()
        print(run.describe_failures(), file=sys.stderr)

    _register_handler(workflow, "onstart", lambda: workflow.scheduler.start_run())
    _register_handler(workflow, "onerror", report_failures)
    _register_handler(workflow, "onsuccess", lambda: print(run.finish()))


def _register_handler(workflow: Any, event_name: str, handler: Callable[[], None]) -> None:
    """Run `handler` before the user's handler of that event.

    Snakemake would ignore a module's handler, and let a later one replace it.
    """
    earlier_handler = getattr(workflow, f"_{event_name}")

    def register_user_handler(user_handler: Callable[[Any], None]) -> None:
        def run_handlers(log: Any) -> None:
            handler()
            user_handler(log)

        if workflow.modifier.is_main_snakefile() or user_handler is earlier_handler:
            setattr(workflow, f"_{event_name}", run_handlers)

    register_user_handler(earlier_handler)
    setattr(workflow, event_name, register_user_handler)
