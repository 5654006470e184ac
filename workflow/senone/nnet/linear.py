"""A linear layer that uses oneDNN on the CPUs where that is faster than MKL."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from senone.nnet.processor import get_cpu_capabilities

# oneDNN caches code and buffers for each shape, which takes gigabytes if lengths vary.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")

_CPU_CAPABILITIES = get_cpu_capabilities()
# PyTorch gives float32 matrix products to MKL, which unlike oneDNN leaves AMD's AVX-512 unused.
USE_ONEDNN = bool(
    _CPU_CAPABILITIES.get("avx512_f") and "AMD" in _CPU_CAPABILITIES.get("cpu_name", "")
)
# For smaller products, compiling a kernel for a new shape costs more than it saves.
MIN_ONEDNN_MULTIPLICATIONS = 1 << 24


def _apply_onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return outputs


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _apply_onednn_linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        gradient = gradients[0].contiguous()
        return (
            _apply_onednn_linear(gradient, weight.T) if context.needs_input_grad[0] else None,
            _apply_onednn_linear(gradient.T, rows.T),
            gradient.sum(0) if context.needs_input_grad[2] else None,
        )


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        is_float32 = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        is_large = values.numel() * self.out_features >= MIN_ONEDNN_MULTIPLICATIONS
        if not (USE_ONEDNN and is_float32 and is_large and values.is_cpu):
            return super().forward(values)
        # For other strides, oneDNN falls back to its slow reference kernel.
        rows = values.flatten(0, -2).contiguous()
        outputs: Tensor = _OneDnnLinear.apply(rows, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return outputs.view(*values.shape[:-1], -1)
