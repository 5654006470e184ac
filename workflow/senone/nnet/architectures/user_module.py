"""A user's `torch.nn.Module`, named as `package.module:Class`. docs/networks.md is its contract."""

import inspect
import os
import pkgutil
import sys

import torch
from torch import Tensor, nn

from senone.config.architectures import UserModuleConfig
from senone.nnet.layers import InferenceWindow, Layer
from senone.nnet.network import Network, OutputLayers
from senone.utils.errors import InputError


class UserModuleAdapter(Layer):
    """Gives the user's module the `Layer` interface, and checks the shape of its outputs.

    The module may have the attributes `context` and `inference_window`. If its `forward` has a
    parameter `lengths`, that is always a tensor.
    """

    accepts_subsampled_input = False

    def __init__(self, config: UserModuleConfig, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self._import_path = config.import_path
        self.output_dim = output_dim
        self.module = _create_user_module(config, input_dim, output_dim)
        self.context = getattr(self.module, "context", (0, 0))
        self.inference_window = self._read_inference_window()
        self._passes_lengths = "lengths" in inspect.signature(self.module.forward).parameters

    def _read_inference_window(self) -> InferenceWindow | None:
        declared_window = getattr(self.module, "inference_window", None)
        match declared_window:
            case None:
                return None
            case int(frame_count) if frame_count > 0:
                return InferenceWindow(frame_count)
            case (int(frame_count), int(margin)) if frame_count > 0 and margin >= 0:
                return InferenceWindow(frame_count, margin)
        raise InputError(
            f"network: {self._import_path}.inference_window: expected a positive frame count, or "
            f"a pair of that and a margin of at least 0 frames, got {declared_window!r}."
        )

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        example_count, frame_count, _ = values.shape
        if self._passes_lengths:
            if lengths is None:
                lengths = torch.full([example_count], frame_count, device=values.device)
            outputs: Tensor = self.module(values, lengths=lengths)
        else:
            outputs = self.module(values)
        expected_shape = example_count, frame_count - sum(self.context), self.output_dim
        if outputs.shape != expected_shape:
            raise InputError(
                f"network: {self._import_path}: expected outputs of shape {expected_shape} for "
                f"inputs of shape {tuple(values.shape)}, got {tuple(outputs.shape)}. Set its "
                "`context` to the frames that it consumes on the left and on the right."
            )
        return outputs


class UserNetwork(Network[UserModuleConfig]):
    """The input transform, and then only the user's module."""

    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        return [UserModuleAdapter(self.architecture, input_dim, self.config.output_dim)]

    def create_output_layers(self, input_dim: int) -> OutputLayers:
        return OutputLayers(nn.Identity(), nn.Identity(), nn.Identity())


def _create_user_module(config: UserModuleConfig, input_dim: int, output_dim: int) -> nn.Module:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module_class = pkgutil.resolve_name(config.import_path)
        if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
            raise TypeError("it is not a subclass of torch.nn.Module")
        return module_class(inputs=input_dim, outputs=output_dim, **config.options)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"network: cannot build {config.import_path}: {error}. Put its file in the working "
            "directory or install it, and give its constructor `inputs` and `outputs` parameters."
        ) from None
