"""Check that a cluster can give each training its devices. The login node's are irrelevant."""

from collections.abc import Mapping

from senone.cluster.site import Site
from senone.cluster.site_check import Notify
from senone.experiment.systems.base import System, TorchSystem
from senone.utils.errors import InputError
from senone.utils.torch_install import (
    TRITON_FALLBACK_MESSAGE,
    describe_gpu_install,
    find_missing_triton_requirement,
)


def check_training_devices(
    site: Site, systems: Mapping[str, System], has_gpu_build: bool, warn: Notify
) -> None:
    """Check the `systems` that a run is to train against the site's GPUs and this PyTorch."""
    uses_triton = False
    for name, system in systems.items():
        if not isinstance(system, TorchSystem) or system.device == "cpu":
            continue
        if not has_gpu_build:
            raise InputError(
                f"systems.{name} has `device: cuda`, but this PyTorch is a CPU build. "
                f"{describe_gpu_install()} Or set `device: cpu` in the config."
            )
        if site.gpus is not None and system.device_count > site.gpus:
            raise InputError(
                f"systems.{name} needs {system.device_count} GPU(s), but a job at this site can "
                f"have {site.gpus}. Change {site.locate_key('gpus')}, with `gpu_resource` and "
                "`gpu_queue`, or `device` or `devices` in the config."
            )
        uses_triton |= system.uses_triton
    if uses_triton and (problem := find_missing_triton_requirement()):
        warn(f"{problem} on this host. If the GPU nodes lack it too, {TRITON_FALLBACK_MESSAGE}.")
