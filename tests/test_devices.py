"""The choice between GPUs and the CPU."""

import subprocess
import sys

import pytest
import torch

from senone.nnet import devices
from senone.utils.errors import InputError
from senone.utils.job_logs import UnusableGpuError
from senone.utils.torch_install import has_gpu_build


@pytest.fixture
def unusable_gpu(monkeypatch):
    """Make PyTorch look like a CUDA build that counts a GPU, but has no kernels for it."""

    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nMore lines")

    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    monkeypatch.setattr(devices.shutil, "which", lambda name: f"/usr/bin/{name}")


def test_auto_selects_the_cpu_if_the_gpu_cannot_run_a_kernel(unusable_gpu, caplog):
    assert not devices.should_use_gpus("auto", 1)
    assert "training on the CPU" in caplog.text
    assert "no kernel image" in caplog.text


def test_cuda_fails_if_the_gpu_cannot_run_a_kernel(unusable_gpu):
    with pytest.raises(InputError, match=r"finds 0 .*no kernel image is available\. Check"):
        devices.should_use_gpus("cuda", 1)


def test_auto_fails_in_a_job_that_was_granted_an_unusable_gpu(unusable_gpu, monkeypatch):
    monkeypatch.setenv("SENONE_JOB_GPUS", "1")
    with pytest.raises(UnusableGpuError, match="The job's GPU cannot be used"):
        devices.should_use_gpus("auto", 1)


def test_cpu_build_error_names_an_install_step_without_make(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match=r"CPU build.*pip uninstall torch") as error:
        devices.should_use_gpus("cuda", 1)
    assert "make" not in str(error.value)


def test_has_gpu_build_agrees_with_torch():
    assert has_gpu_build() == bool(torch.version.cuda or torch.version.hip)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_fails_without_a_gpu_and_auto_does_not():
    assert not devices.should_use_gpus("auto", 2)
    with pytest.raises(InputError, match="device: cpu"):
        devices.should_use_gpus("cuda", 1)


def test_input_error_of_a_rank_keeps_its_class_and_message():
    code = """
from senone.nnet.devices import run_on_devices
from senone.utils.errors import InputError
from senone.utils.job_logs import UnusableGpuError

def raise_error(distributed_context):
    raise error_class("Lower `learning_rate`.")

for error_class in InputError, UnusableGpuError:
    try:
        run_on_devices(raise_error, False, 2, 2)
    except InputError as error:
        print(type(error).__name__, error)
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines == ["InputError Lower `learning_rate`.", "UnusableGpuError Lower `learning_rate`."]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_auto_selects_a_working_gpu_without_initializing_cuda():
    code = """
import torch
from senone.nnet.devices import should_use_gpus
assert should_use_gpus("auto", 1) and not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
