"""The speaker embedding network: an input transform, an encoder and a projection."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from senone.config.speaker import MIN_CHUNK_FRAMES, SPEAKER_ARCHITECTURES
from senone.nnet.input_transform import InputTransform, InputTransformConfig, get_splice_offsets
from senone.nnet.linear import Linear
from senone.nnet.masking import shorten_lengths
from senone.speaker.layers import SpeakerEncoder

_SPLICE_CONTEXT = 2

# The name under which model files and checkpoints store a submodule, where it differs.
_STORED_MODULE_NAMES = {
    "input_transform": "chain",
    "encoder": "pooled",
    "embedding_layer": "embed",
    "input_layer": "first",
    "input_projection": "enter",
    "group_layers": "groups",
    "output_projection": "leave",
    "squeeze_excitation": "excite",
    "aggregation": "gather",
    "attention": "attend",
    "global_context": "context",
}


class EmbedderConfig(NamedTuple):
    """The resolved sizes of an `Embedder`."""

    architecture: str  # A key of `SPEAKER_ARCHITECTURES`.
    feature_dim: int
    width: int
    embedding_dim: int

    def to_header(self) -> dict[str, Any]:
        return {
            "network": self.architecture,
            "columns": self.feature_dim,
            "width": self.width,
            "embedding": self.embedding_dim,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "EmbedderConfig":
        return cls(header["network"], header["columns"], header["width"], header["embedding"])


class Embedder(nn.Module):
    """Maps [examples, frames, feature_dim] to [examples, embedding_dim]."""

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__()
        self.config = config
        splice_offsets = get_splice_offsets(_SPLICE_CONTEXT)
        self.input_transform = InputTransform(
            InputTransformConfig(config.feature_dim, splice_offsets)
        )
        encoder_class = pkgutil.resolve_name(SPEAKER_ARCHITECTURES[config.architecture].module_path)
        self.encoder: SpeakerEncoder = encoder_class(self.input_transform.output_dim, config.width)
        self.embedding_layer = Linear(self.encoder.output_dim, config.embedding_dim)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        """`lengths` counts each example's valid frames. None means that no example is padded."""
        frames, lengths = _extend_short_examples(frames, lengths)
        values = self.input_transform(frames)
        lengths = shorten_lengths(lengths, sum(self.input_transform.context))
        embeddings: Tensor = self.embedding_layer(self.encoder(values, lengths))
        return embeddings

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the state under its stored keys, also as part of a parent module's state."""
        state = super().state_dict(*args, **kwargs)
        prefix = kwargs.get("prefix", "")
        for key in [key for key in state if key.startswith(prefix)]:
            state[prefix + _get_stored_key(key.removeprefix(prefix))] = state.pop(key)
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Convert stored keys in place, before PyTorch passes `state` on to the submodules."""
        for key in nn.Module.state_dict(self):
            stored_key = prefix + _get_stored_key(key)
            if stored_key in state:
                state[prefix + key] = state.pop(stored_key)
        super()._load_from_state_dict(state, prefix, *args)


def _get_stored_key(key: str) -> str:
    return ".".join(_STORED_MODULE_NAMES.get(name, name) for name in key.split("."))


def _extend_short_examples(frames: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Repeat the edge frames of examples that are shorter than `MIN_CHUNK_FRAMES`.

    An encoder consumes context, and needs frames left to pool. An odd extra frame goes at the end.
    """
    frame_count = frames.shape[1]
    if lengths is None and frame_count >= MIN_CHUNK_FRAMES:
        return frames, None
    if lengths is None:
        valid_counts = torch.full((len(frames), 1), frame_count, device=frames.device)
    else:
        valid_counts = lengths[:, None]
        lengths = lengths.clamp(min=MIN_CHUNK_FRAMES)
    left_padding = (MIN_CHUNK_FRAMES - valid_counts).clamp(min=0) // 2
    indices = torch.arange(max(frame_count, MIN_CHUNK_FRAMES), device=frames.device) - left_padding
    indices = indices.clamp(min=0).minimum(valid_counts - 1)
    return frames.take_along_dim(indices[:, :, None], 1), lengths
