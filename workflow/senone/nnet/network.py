"""The interface of acoustic networks: an input transform, hidden layers and an output layer."""

import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from senone.config.architectures import ArchitectureConfig, create_architecture
from senone.config.training import LayerConfig
from senone.nnet.input_transform import InputTransform, InputTransformConfig
from senone.nnet.layers import InferenceWindow, Layer
from senone.nnet.linear import Linear
from senone.nnet.masking import shorten_lengths

Architecture = TypeVar("Architecture", bound=ArchitectureConfig)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """All that is needed to build a network: its resolved settings, and its data's dimensions."""

    input_transform: InputTransformConfig
    layers: LayerConfig
    output_dim: int
    appended_dim: int = 0  # Of the vector, such as an i-vector, that the hidden layers also get.
    static_dim: int = 0  # The feature dimension without deltas.
    subsampling: int = 1  # Input frames per output frame.
    chunk_output_count: int = 0  # Output frames per training chunk, if inference keeps to it.


class OutputLayers(NamedTuple):
    """The modules after the hidden layers, in order. Any of them may be `nn.Identity`."""

    bottleneck: nn.Module
    post_bottleneck: nn.Module
    output: nn.Module


class Network(nn.Module, Generic[Architecture]):
    """Maps [examples, context + frames, feature_dim] to [examples, frames / subsampling, outputs].

    An architecture implements `create_hidden_layers`, and may override the other `create_` methods.
    This class appends the vector, subsamples, and gives each layer the lengths of its input.
    """

    # Whether its context is unbounded, and its inference window is its primary training chunk.
    infers_in_training_chunks: ClassVar[bool] = False

    def __init__(self, config: NetworkConfig, architecture: Architecture) -> None:
        super().__init__()
        self.config = config
        self.architecture = architecture

        # The names given to `add_module` are keys in model files, and checkpoints index the
        # optimizer's state by the order of the parameters.
        self.add_module("chain", InputTransform(config.input_transform))
        self.add_module("front", self.create_frontend(self.input_transform.output_dim))
        lower_layers = [] if self.frontend is None else [self.frontend]
        input_dim = (self.frontend or self.input_transform).output_dim + config.appended_dim
        hidden_layers = self.create_hidden_layers(input_dim)
        self.hidden = nn.ModuleList(hidden_layers)
        hidden_dim = hidden_layers[-1].output_dim if hidden_layers else input_dim
        output_layers = self.create_output_layers(hidden_dim)
        self.add_module("narrow", output_layers.bottleneck)
        self.add_module("widen", output_layers.post_bottleneck)
        self.output = output_layers.output

        full_rate_count = _count_full_rate_layers(hidden_layers, config.subsampling)
        self._full_rate_layers = (*hidden_layers[:full_rate_count],)
        self._subsampled_layers = (*hidden_layers[full_rate_count:],)
        for layer in self._subsampled_layers:
            layer.frame_step = config.subsampling

        layers = [*lower_layers, *hidden_layers]
        self.context = _sum_contexts([self.input_transform, *layers])
        self.vector_context = _sum_contexts(hidden_layers)
        self.inference_window = _find_inference_window(config, layers)

    def create_frontend(self, input_dim: int) -> Layer | None:
        """Return the layer, if any, between the input transform and the appended vector."""
        return None

    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        raise NotImplementedError

    def create_output_layers(self, input_dim: int) -> OutputLayers:
        return OutputLayers(nn.Identity(), nn.Identity(), Linear(input_dim, self.config.output_dim))

    @property
    def input_transform(self) -> InputTransform:
        return cast(InputTransform, self._modules["chain"])

    @property
    def frontend(self) -> Layer | None:
        return cast(Layer | None, self._modules["front"])

    @property
    def bottleneck(self) -> nn.Module:
        return cast(nn.Module, self._modules["narrow"])

    @property
    def post_bottleneck(self) -> nn.Module:
        return cast(nn.Module, self._modules["widen"])

    def forward(
        self,
        frames: Tensor,
        lengths: Tensor | None = None,
        vectors: Tensor | None = None,
        utterance_bounds: Tensor | None = None,
    ) -> Tensor:
        """Return the logits.

        `lengths` counts each example's valid frames, including its context. None means that no
        example is padded. `vectors` has one row per example, or else one per frame with
        `vector_context`. `InputTransform.forward` describes `utterance_bounds`.
        """
        bottleneck_outputs = self.compute_bottleneck(frames, lengths, vectors, utterance_bounds)
        logits: Tensor = self.output(self.post_bottleneck(bottleneck_outputs))
        return logits

    def compute_bottleneck(
        self,
        frames: Tensor,
        lengths: Tensor | None = None,
        vectors: Tensor | None = None,
        utterance_bounds: Tensor | None = None,
    ) -> Tensor:
        """Return the outputs of the bottleneck, or without one of the last hidden layer."""
        values = self.input_transform(frames, utterance_bounds)
        lengths = shorten_lengths(lengths, sum(self.input_transform.context))
        if self.frontend is not None:
            values, lengths = _apply_layers([self.frontend], values, lengths)
        if vectors is not None:
            values = torch.cat([values, vectors.expand(-1, values.shape[1], -1)], 2)
        values, lengths = _apply_layers(self._full_rate_layers, values, lengths)

        subsampling = self.config.subsampling
        values = values[:, ::subsampling]
        if lengths is not None:
            lengths = (lengths + subsampling - 1) // subsampling
        values, _ = _apply_layers(self._subsampled_layers, values, lengths)
        outputs: Tensor = self.bottleneck(values)
        return outputs

    def list_state_prefixes(self, hidden_layer_count: int | None) -> list[str]:
        """Return the `state_dict` prefixes of the input transform and the lowest hidden layers.

        With a count of None, they cover every module below the output layer.
        """
        if hidden_layer_count is None:
            return [f"{name}." for name, _ in self.named_children() if name != "output"]
        if hidden_layer_count == 0:
            return ["chain."]
        return ["chain.", "front.", *(f"hidden.{index}." for index in range(hidden_layer_count))]


def get_network_class(architecture: type[ArchitectureConfig]) -> type[Network[Any]]:
    """Import the module class that an architecture's config class names."""
    network_class: type[Network[Any]] = pkgutil.resolve_name(architecture.module_path)
    return network_class


def create_network(config: NetworkConfig) -> Network[Any]:
    """Build a network with random weights, which are drawn from PyTorch's global generator."""
    architecture = create_architecture(config.layers.to_params())
    return get_network_class(type(architecture))(config, architecture)


def _apply_layers(
    layers: Iterable[Layer], values: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    for layer in layers:
        input_frame_count = values.shape[1]
        values = layer(values, lengths)
        lengths = shorten_lengths(lengths, input_frame_count - values.shape[1])
    return values, lengths


def _count_full_rate_layers(layers: list[Layer], subsampling: int) -> int:
    """The frame rate drops as soon as all later contexts are multiples of `subsampling`."""
    for index in reversed(range(len(layers))):
        layer = layers[index]
        if not layer.accepts_subsampled_input or any(side % subsampling for side in layer.context):
            return index + 1
    return 0


def _sum_contexts(modules: Iterable[InputTransform | Layer]) -> tuple[int, int]:
    contexts = [module.context for module in modules]
    return sum(left for left, _ in contexts), sum(right for _, right in contexts)


def _find_inference_window(config: NetworkConfig, layers: list[Layer]) -> InferenceWindow | None:
    """Return None if the context is bounded, and otherwise the shortest declared window."""
    if config.chunk_output_count:
        return InferenceWindow(config.chunk_output_count * config.subsampling)
    windows = [layer.inference_window for layer in layers if layer.inference_window]
    return min(windows, default=None)
