"""The Muon optimizer (Jordan and others, 2024), which orthogonalises each matrix's update.

It has the role of Kaldi's natural gradient. PyTorch's implementation always computes in bfloat16,
which most CPUs only emulate, and launches its kernels once for each matrix.
"""

from collections import defaultdict
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_UPDATE_RMS = 0.2  # Relative to the learning rate. AdamW's updates are about as large.
_MIN_MATRIX_DIM = 16
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 5


def is_muon_parameter(name: str, parameter: Tensor) -> bool:
    """Return whether it is a matrix or a convolution kernel outside the module named `output`."""
    if parameter.ndim < 2 or name.startswith("output."):
        return False
    return min(parameter.flatten(1).shape) >= _MIN_MATRIX_DIM


class Muon(torch.optim.AdamW):
    """Muon for `hidden_matrices`, and AdamW for the other parameters of `groups`."""

    def __init__(
        self, groups: list[dict[str, Any]], hidden_matrices: Container[Tensor], weight_decay: float
    ) -> None:
        super().__init__(groups, weight_decay=weight_decay, fused=True)
        # Matrices with the same group index and shape are orthogonalised as one batch.
        self._matrix_batches: dict[tuple[int, torch.Size], list[Tensor]] = defaultdict(list)
        for group_index, group in enumerate(self.param_groups):
            for parameter in group["params"]:
                if parameter in hidden_matrices:
                    self._matrix_batches[group_index, parameter.flatten(1).shape].append(parameter)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for (group_index, shape), matrices in self._matrix_batches.items():
            weights = [matrix for matrix in matrices if matrix.grad is not None]
            if not weights:
                continue
            learning_rate = self.param_groups[group_index]["lr"]
            weight_decay = self.param_groups[group_index]["weight_decay"]
            step_size = learning_rate * _UPDATE_RMS * max(shape) ** 0.5
            gradients = torch.stack([self._pop_nesterov_gradient(weight) for weight in weights])
            for weight, update in zip(weights, orthogonalize_matrices(gradients), strict=True):
                weight.mul_(1 - learning_rate * weight_decay)
                weight.sub_(update.reshape(weight.shape), alpha=step_size)
        super().step()

    def _pop_nesterov_gradient(self, weight: Tensor) -> Tensor:
        """Return the gradient with Nesterov momentum. Clearing it makes AdamW skip `weight`."""
        gradient = weight.grad
        assert gradient is not None
        weight.grad = None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
            state["step"] = torch.zeros(())  # AdamW restores no state that lacks it.
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        return gradient.lerp_(momentum, _MOMENTUM).flatten(1)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a batch near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    values: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = values @ values.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        values = values.baddbmm(polynomial, values, beta=linear)
    return values
