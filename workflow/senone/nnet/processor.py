"""The CPU's name and instruction sets, for every supported version of PyTorch."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

_CPUINFO_PATH = Path("/proc/cpuinfo")
_CPUINFO_FLAGS = {"avx512_f": "avx512f", "avx512_bf16": "avx512_bf16", "amx_bf16": "amx_bf16"}


def get_cpu_capabilities() -> Mapping[str, Any]:
    """Return `torch.cpu.get_capabilities()`, or a subset if PyTorch predates that function.

    The subset is `cpu_name` and the keys of `_CPUINFO_FLAGS`. It is empty without /proc/cpuinfo.
    """
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    try:
        cpuinfo = _CPUINFO_PATH.read_text()
    except OSError:
        return {}
    fields = dict(re.findall(r"^(model name|flags)\s*: (.*)$", cpuinfo, re.MULTILINE))
    flags = fields.get("flags", "").split()
    capabilities = {key: flag in flags for key, flag in _CPUINFO_FLAGS.items()}
    return capabilities | {"cpu_name": fields.get("model name", "")}
