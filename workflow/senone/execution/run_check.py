"""The one check of a cluster run, before its first job and in a dry run."""

from dataclasses import MISSING, fields
from functools import partial
from typing import Any

from snakemake.logging import logger

from senone.cluster.jobs import JobRequest
from senone.cluster.site import Site
from senone.cluster.site_check import describe_site, retry_while_busy, verify_request
from senone.execution.job_descriptions import get_checkpoint, get_label, get_request
from senone.experiment.placement import check_training_devices
from senone.experiment.run import Run
from senone.utils.errors import InputError
from senone.utils.torch_install import describe_gpu_install

# The plugins' options that say only what `ClusterExecutor` does anyway.
_EQUIVALENT_OPTIONS = {"status_command", "no_account", "requeue", "keep_successful_logs"}
_EQUIVALENT_OPTIONS |= {"init_seconds_before_status_checks", "cancel_cmd"}


def check_cluster_run(workflow: Any, run: Run, site: Site) -> None:
    """Check the site, its options and this PyTorch against the jobs that the run would submit."""
    _check_snakemake_options(workflow, site)
    plan = run.plan
    jobs = [  # `job.is_local` is true for every job of a dry run.
        job
        for job in workflow.dag.needrun_jobs()
        if not (job.name in workflow._localrules or job.rule.norun)
    ]
    trained_names = {
        job.wildcards.get("system") for job in jobs if get_checkpoint(job, run.log_directory)
    }
    trainings = {name: system for name, system in plan.systems.items() if name in trained_names}
    if not site.discovery_error:
        logger.info(describe_site(site))
    elif workflow.dryrun:
        logger.warning(f"The site is not checked. {site.discovery_error}")
    else:
        raise InputError(site.discovery_error)
    if site.gpus and (names := [name for name in plan.cpu_fallbacks if name in trained_names]):
        logger.warning(
            f"This PyTorch is a CPU build, so {', '.join(names)} will not train on the site's "
            f"GPUs. {describe_gpu_install()}"
        )
    check_training_devices(site, trainings, plan.has_gpu_build, logger.warning)
    if site.discovery_error:
        return
    # The shards of a stage have equal requests, so one job of each is verified.
    samples = {(job.name, job.wildcards.get("system")): job for job in jobs}
    verified: list[JobRequest] = []
    for job in samples.values():
        request = get_request(job, site)
        if request not in verified:
            verify = partial(verify_request, site, request, get_label(job, run.log_directory))
            retry_while_busy(verify, site.lost_seconds, logger.warning)
            verified.append(request)


def _check_snakemake_options(workflow: Any, site: Site) -> None:
    """Refuse the executor plugins' options, which would otherwise have no effect."""
    if workflow.remote_execution_settings.immediate_submit:
        raise InputError("--immediate-submit is not supported: senone follows each job. Remove it.")
    settings = workflow.executor_settings
    for field in fields(settings) if settings else ():
        value = getattr(settings, field.name)
        is_default = field.default is MISSING or value == field.default or not value
        is_senone_command = field.name.endswith("_cmd") and "senone" in str(value)
        if not (is_default or field.name in _EQUIVALENT_OPTIONS or is_senone_command):
            option = f"--{workflow.executor_plugin.name}-{field.name.replace('_', '-')}"
            raise InputError(
                f"{option} has no effect, since senone submits the jobs itself. Remove it, and "
                f"give any option for the scheduler in {site.locate_key('options')}."
            )
