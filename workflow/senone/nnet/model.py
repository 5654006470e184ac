"""A trained acoustic network, with all that decoding needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from senone.formats import PathLike, save_arrays
from senone.formats.arrays import ArrayDict, add_key_prefix
from senone.formats.feature_metadata import FeatureMetadata
from senone.gmm import Gmm
from senone.hmm.model import Hmm
from senone.nnet.network import Network, create_network
from senone.nnet.output_blocks import OutputBlock
from senone.nnet.serialization import (
    NETWORK_FORMAT,
    deserialize_network_config,
    deserialize_output_block,
    load_network_file,
    serialize_network_config,
    serialize_output_block,
)
from senone.nnet.tensors import convert_to_arrays, convert_to_tensors
from senone.nnet.windowing import get_inference_window, run_in_windows
from senone.utils.types import Array, Float32Array

# The score of a pdf without training frames. A floor on its prior would favour it instead.
_UNSEEN_PDF_SCORE = -1e4
_MIN_PRIOR = 1e-10
_MIN_LINEAR_OUTPUT = 1e-4  # Floors the outputs of a `squared_error` block before the logarithm.

FRAME_COUNT_COLUMNS = ("unit", "name", "frames", "percent")


class FrameCount(NamedTuple):
    """A row of counts.tsv."""

    unit: str  # `phone` or `class`.
    name: str
    weighted_frame_count: float
    percent: float


@dataclass(frozen=True)
class NeuralModel:
    """The `compute_` methods take one utterance's [frames, feature_dim + appended_dim] features.

    They return one row for every `network.config.subsampling` frames.
    """

    hmm: Hmm | None  # None if it was trained on the user's own classes.
    network: Network[Any]
    blocks: Sequence[OutputBlock]  # Decoding uses the first, and after LF-MMI also the second.
    class_counts: Array  # The weighted training frames of each output.
    feature_metadata: FeatureMetadata
    class_names: list[str] | None = None  # From the user's state list.
    adaptation_gmm: Gmm | None = None  # The input has passed this GMM's LDA+MLLT and fMLLR.

    @property
    def context_frames(self) -> int:
        """The frames on each side that a caller must supply with a part of an utterance."""
        return max(self.network.context) + get_inference_window(self.network).margin

    def with_adaptation_gmm(self, gmm: Gmm) -> Self:
        """Return a copy that stores the GMM on whose adapted features it was trained."""
        feature_metadata = self.feature_metadata.with_gmm_transform(gmm.feature_metadata)
        return replace(self, adaptation_gmm=gmm, feature_metadata=feature_metadata)

    def compute_logits(self, frames: Float32Array) -> Tensor:
        network = self.network
        return run_in_windows(network, network, frames, network.config.output_dim)

    def compute_bottleneck(self, frames: Float32Array) -> Float32Array:
        network = self.network
        bottleneck_dim = network.config.layers.bottleneck_dim
        return run_in_windows(network, network.compute_bottleneck, frames, bottleneck_dim).numpy()

    def compute_posteriors(self, frames: Float32Array) -> Float32Array:
        """Apply a softmax to each block, except to those that were trained with `squared_error`."""
        posteriors = [
            logits if block.loss == "squared_error" else logits.softmax(1)
            for block, logits in self._compute_block_logits(frames)
        ]
        return np.hstack(posteriors)

    def compute_log_likelihoods(self, frames: Float32Array) -> Float32Array:
        """Return the scores for decoding: log posteriors minus scaled log priors.

        They are the first block's. LF-MMI's cross-entropy block scores the same pdfs, and
        interpolating with it lowers the error rate.
        """
        counts = self.class_counts[: self.blocks[0].output_dim]
        priors = np.maximum(counts, _MIN_PRIOR) / counts.sum()
        log_priors = torch.tensor(np.log(priors), dtype=torch.float32)

        decoded_block_count = 2 if self.blocks[0].loss == "mmi" else 1
        block_scores = []
        score_weights = []
        for block, logits in self._compute_block_logits(frames)[:decoded_block_count]:
            if block.loss == "squared_error":
                log_posteriors = logits.clamp(min=_MIN_LINEAR_OUTPUT).log()
            else:
                log_posteriors = logits.log_softmax(1)
            block_scores.append(log_posteriors - block.prior_scale * log_priors)
            score_weights.append(block.score_weight)
        scores = np.average(block_scores, 0, np.array(score_weights, np.float32))
        return np.where(counts > _MIN_PRIOR * counts.sum(), scores, _UNSEEN_PDF_SCORE)

    def _compute_block_logits(self, frames: Float32Array) -> list[tuple[OutputBlock, Tensor]]:
        block_dims = [block.output_dim for block in self.blocks]
        return list(zip(self.blocks, self.compute_logits(frames).split(block_dims, 1), strict=True))

    def count_frames_per_class(self) -> list[FrameCount]:
        """Return the training frames of each phone, most frequent first, and then of each class."""
        counts = self.class_counts[: self.blocks[0].output_dim]
        total_count = counts.sum()

        def make_row(unit: str, name: object, count: float) -> FrameCount:
            return FrameCount(unit, str(name), round(count, 2), round(100 * count / total_count, 3))

        rows = []
        if self.hmm:
            pdf_phones = np.array(self.hmm.get_pdf_phone_names())
            phone_counts = {
                phone: counts[pdf_phones == phone].sum() for phone in np.unique(pdf_phones).tolist()
            }
            for phone in sorted(phone_counts, key=lambda phone: -phone_counts[phone]):
                rows.append(make_row("phone", phone, phone_counts[phone]))
        for name, count in zip(self.class_names or range(len(counts)), counts, strict=False):
            rows.append(make_row("class", name, count))
        return rows

    def save(self, path: PathLike) -> None:
        header: dict[str, Any] = {"names": self.class_names}
        arrays: ArrayDict = {}
        if self.hmm:
            header, arrays = self.hmm.serialize()
        if self.adaptation_gmm:
            header["front"], gmm_arrays = self.adaptation_gmm.serialize()
            arrays |= add_key_prefix("front", gmm_arrays)
        header["shape"] = serialize_network_config(self.network.config)
        header["blocks"] = [serialize_output_block(block) for block in self.blocks]
        header["features"] = self.feature_metadata.to_header()
        arrays["counts"] = self.class_counts
        arrays |= convert_to_arrays("network", self.network.state_dict())
        save_arrays(path, NETWORK_FORMAT, header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        header, arrays = load_network_file(path)
        network = create_network(deserialize_network_config(header["shape"]))
        network.load_state_dict(convert_to_tensors("network", arrays))
        network.eval()  # In training mode, a forward pass would change its running statistics.
        return cls(
            hmm=Hmm.deserialize(header, arrays) if "phones" in header else None,
            network=network,
            blocks=[deserialize_output_block(values) for values in header["blocks"]],
            class_counts=arrays["counts"],
            feature_metadata=FeatureMetadata.from_header(header["features"]),
            class_names=header.get("names"),
            adaptation_gmm=Gmm.from_model_file_state(header, arrays),
        )
