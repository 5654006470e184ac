"""Inspect the installed PyTorch and Triton without importing them, which takes seconds."""

import os
import runpy
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

TRITON_FALLBACK_MESSAGE = (
    "the forward-backward pass of a `sequence` system runs on the CPU, which is slower. "
    "The network still trains on the GPU"
)


def has_gpu_build() -> bool:
    """Return whether PyTorch was built for CUDA or ROCm."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    version_info = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return bool(version_info.get("cuda") or version_info.get("hip"))


def describe_gpu_install() -> str:
    """Return instructions for replacing a CPU build of PyTorch with a CUDA build."""
    return (
        f"To use GPUs, run `{shlex.quote(sys.executable)} -m pip uninstall torch`, then install "
        "the CUDA build that https://pytorch.org/get-started/locally/ gives for their driver."
    )


def find_missing_triton_requirement() -> str | None:
    """Return the reason why Triton cannot compile a kernel on this host, or None if it can."""
    if find_spec("triton") is None:
        return "Triton is not installed (`pip install triton`)"
    # The order in which `triton.runtime.build` looks for a compiler.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton finds no C compiler (install gcc or clang, or set CC)"
    return None
