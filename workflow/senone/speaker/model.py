"""A trained speaker model: its network, its supervector GMM and its feature pipeline."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from senone.features.vad import select_voiced_frames
from senone.formats import PathLike, load_arrays, save_arrays
from senone.formats.arrays import add_key_prefix, strip_key_prefix
from senone.formats.feature_metadata import FeatureMetadata
from senone.nnet.tensors import convert_to_arrays, convert_to_tensors
from senone.speaker.embedder import Embedder, EmbedderConfig
from senone.speaker.supervector import GmmSupervector
from senone.utils.types import Float32Array

_MAX_SEGMENT_FRAMES = 10_000


@dataclass(frozen=True)
class SpeakerModel:
    """Maps an utterance to its embedding followed by its supervector, as the back end takes it."""

    network: Embedder
    supervector: GmmSupervector
    feature_metadata: FeatureMetadata  # With `speech_frames`.

    @property
    def embedding_dim(self) -> int:
        return self.network.config.embedding_dim

    @property
    def output_dim(self) -> int:
        return self.embedding_dim + self.supervector.output_dim

    def embed(self, frames: Float32Array) -> Float32Array:
        """Apply sliding CMVN and VAD to extracted features, and embed the speech frames.

        If the VAD finds no speech, all frames are used.
        """
        config = self.feature_metadata.speech_frames
        assert config is not None
        speech_frames = select_voiced_frames(frames, config)
        if len(speech_frames) == 0:
            config = replace(config, vad=replace(config.vad, enabled=False))
            speech_frames = select_voiced_frames(frames, config)
        return self.embed_speech_frames(speech_frames)

    @torch.inference_mode()
    def embed_speech_frames(self, frames: Float32Array) -> Float32Array:
        """Return `output_dim` values for frames to which sliding CMVN and VAD have been applied.

        A long utterance's embedding is the mean over its segments, weighted by their lengths.
        """
        self.network.eval()
        weighted_sum = torch.zeros(self.embedding_dim)
        for start in range(0, len(frames), _MAX_SEGMENT_FRAMES):
            segment = torch.from_numpy(frames[start : start + _MAX_SEGMENT_FRAMES])
            weighted_sum += len(segment) * self.network(segment[None])[0]
        embedding = weighted_sum / len(frames)
        supervector = self.supervector.compute_supervector(frames)
        return np.hstack([embedding, supervector], dtype=np.float32)

    def save(self, path: PathLike) -> None:
        header = {
            "shape": self.network.config.to_header(),
            "features": self.feature_metadata.to_header(),
        }
        arrays = convert_to_arrays("network", self.network.state_dict())
        arrays |= add_key_prefix("sounds", self.supervector.to_arrays())
        save_arrays(path, "embedder", header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        header, arrays = load_arrays(path, "embedder")
        network = Embedder(EmbedderConfig.from_header(header["shape"]))
        network.load_state_dict(convert_to_tensors("network", arrays))
        network.eval()  # In training mode, a forward pass would change its running statistics.
        supervector = GmmSupervector.from_arrays(strip_key_prefix("sounds", arrays))
        return cls(network, supervector, FeatureMetadata.from_header(header["features"]))
