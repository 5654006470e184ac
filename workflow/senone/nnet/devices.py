"""The choice between GPUs and the CPU, and data-parallel processes, one per device."""

import ctypes
import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessRaisedException, start_processes

from senone.config.execution import Device
from senone.nnet.processor import get_cpu_capabilities
from senone.utils.environment import JOB_GPUS_VARIABLE
from senone.utils.errors import InputError
from senone.utils.job_logs import UnusableGpuError
from senone.utils.torch_install import describe_gpu_install

log = logging.getLogger(__name__)
_MIN_CPU_BFLOAT16_PARAMETERS = 300_000
# From malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class DistributedContext(NamedTuple):
    """This process's device, and its rank among the processes that share each minibatch."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0


def should_use_gpus(device: Device, gpu_count: int) -> bool:
    """Decide between `gpu_count` GPUs and the CPU.

    `auto` takes the CPU if no GPU works. Too few GPUs for `gpu_count` are an error, and so is a
    cluster job's unusable GPU: the run then resubmits the job with the requests of a CPU job.
    """
    if device == "cpu":
        return False
    working_count, problem = probe_gpus(gpu_count)
    if working_count == gpu_count:
        return True
    host = os.uname().nodename
    if device == "auto" and os.environ.get(JOB_GPUS_VARIABLE, "0") != "0":
        raise UnusableGpuError(f"The job's GPU cannot be used on {host}: {problem}")
    if device == "cuda" or working_count:
        raise InputError(
            f"Training needs {gpu_count} GPU(s), but finds {working_count} on {host}. {problem} "
            "Or set `device: cpu`, or fewer `devices`, in the config."
        )
    if shutil.which("nvidia-smi"):
        log.warning("Warning: training on the CPU, as no GPU of %s works. %s", host, problem)
    return False


def probe_gpus(gpu_count: int) -> tuple[int, str]:
    """Return how many of the first `gpu_count` GPUs run a kernel, and why the next does not."""
    if not (torch.version.cuda or torch.version.hip):
        return 0, f"This PyTorch is a CPU build. {describe_gpu_install()}"
    # In a child process, because ranks cannot be forked from one that has initialized CUDA.
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        try:
            return pool.submit(_run_test_kernels, gpu_count).result()
        except BrokenProcessPool:
            return 0, "The process that initialized CUDA crashed. Check the driver."


def _run_test_kernels(gpu_count: int) -> tuple[int, str]:
    for index in range(gpu_count):
        try:
            matrix = torch.ones(8, 8, device=torch.device("cuda", index))
            (matrix @ matrix).sum().item()
        except Exception as error:  # The type depends on the driver and on PyTorch's version.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            return index, (
                f"PyTorch {torch.__version__} fails on GPU {index}: {cause}. Check that this build "
                "supports the driver and the card, and CUDA_VISIBLE_DEVICES, which is "
                f"{os.environ.get('CUDA_VISIBLE_DEVICES')!r}."
            )
    return gpu_count, ""


def is_bfloat16_faster(device: torch.device, parameter_count: int) -> bool:
    """Return whether the hardware has bfloat16, and the network is large enough to gain from it.

    On a CPU, a small network spends more time on conversions than it saves.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = get_cpu_capabilities()
    has_bfloat16 = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return has_bfloat16 and parameter_count > _MIN_CPU_BFLOAT16_PARAMETERS


def run_on_devices(
    function: Callable[[DistributedContext], None],
    use_gpus: bool,
    world_size: int,
    thread_count: int,
) -> None:
    """Call `function` in `world_size` processes, which share `thread_count` threads."""
    if world_size == 1:
        _run_rank(0, function, use_gpus, 1, thread_count, "")
        return
    threads_per_rank = max(thread_count // world_size, 1)
    with tempfile.TemporaryDirectory() as directory:
        rendezvous_url = f"file://{directory}/rendezvous"
        arguments = function, use_gpus, world_size, threads_per_rank, rendezvous_url
        try:
            start_processes(_run_rank, arguments, world_size, daemon=True, start_method="fork")
        except ProcessRaisedException as error:  # It has only the text of the rank's traceback.
            for error_class in UnusableGpuError, InputError:
                prefix = f"\n{error_class.__module__}.{error_class.__qualname__}: "
                if prefix in error.msg:
                    raise error_class(error.msg.rpartition(prefix)[2].strip()) from None
            raise


def _run_rank(
    rank: int,
    function: Callable[[DistributedContext], None],
    use_gpus: bool,
    world_size: int,
    thread_count: int,
    rendezvous_url: str,
) -> None:
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)
    _retain_freed_memory()
    device = torch.device("cuda", rank) if use_gpus else torch.device("cpu")
    if use_gpus:
        torch.cuda.set_device(device)
    if world_size > 1:
        backend = "nccl" if use_gpus else "gloo"
        distributed.init_process_group(backend, rendezvous_url, world_size=world_size, rank=rank)
    function(DistributedContext(device, rank, world_size))
    if world_size > 1:
        distributed.destroy_process_group()


def _retain_freed_memory() -> None:
    """Each step frees its gradients, and page faults can then take a fifth of the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 28)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)
