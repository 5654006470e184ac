"""Conversion between PyTorch state dicts and the arrays of a stored file."""

from collections.abc import Mapping

import torch
from torch import Tensor

from senone.formats.arrays import ArrayDict, add_key_prefix, strip_key_prefix


def convert_to_arrays(prefix: str, tensors: Mapping[str, Tensor]) -> ArrayDict:
    """Return `tensors` as NumPy arrays, under the keys `<prefix>.<name>`."""
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    return add_key_prefix(prefix, arrays)


def convert_to_tensors(prefix: str, arrays: ArrayDict) -> dict[str, Tensor]:
    """Invert `convert_to_arrays`. Arrays whose key lacks `prefix` are ignored."""
    return {name: torch.tensor(array) for name, array in strip_key_prefix(prefix, arrays).items()}
