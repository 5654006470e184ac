"""The GMM-HMM acoustic model, its feature transforms and its serialization."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from senone.decoding.emissions import Mixtures
from senone.features.deltas import splice_frames
from senone.formats import PathLike, load_arrays, save_arrays
from senone.formats.arrays import ArrayDict, add_key_prefix, strip_key_prefix
from senone.formats.feature_metadata import FeatureMetadata
from senone.hmm.model import Hmm
from senone.utils.errors import InputError
from senone.utils.types import Array, Float32Array, Float64Array, Int64Array


class Gaussians(NamedTuple):
    """Diagonal-covariance Gaussians, sorted by pdf. Every pdf has at least one."""

    pdf: Int64Array  # [gaussian_count]
    weight: Float64Array  # [gaussian_count]
    mean: Float64Array  # [gaussian_count, feature_dim]
    variance: Float64Array  # [gaussian_count, feature_dim]

    def select_rows(self, selection: Array) -> "Gaussians":
        """Return a copy of the Gaussians that an index array or a mask selects."""
        return Gaussians(
            self.pdf[selection],
            self.weight[selection],
            self.mean[selection],
            self.variance[selection],
        )

    def to_mixtures(self) -> Mixtures:
        """Precompute the float32 terms from which kernels compute log-likelihoods."""
        first_gaussian = np.searchsorted(self.pdf, np.arange(self.pdf[-1] + 2))
        scale = (2 * self.variance) ** -0.5
        shift = -self.mean * scale
        constant = np.log(self.weight) - np.log(2 * np.pi * self.variance).sum(1) / 2
        return Mixtures(
            first_gaussian.astype(np.int32),
            scale.astype(np.float32),
            shift.astype(np.float32),
            constant.astype(np.float32),
        )

    def to_arrays(self) -> ArrayDict:
        return {
            "pdf": self.pdf,
            "weight": self.weight,
            "mean": self.mean,
            "variance": self.variance,
        }

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> "Gaussians":
        return cls(arrays["pdf"], arrays["weight"], arrays["mean"], arrays["variance"])


def apply_affine_transform(frames: Float32Array, transform: Float64Array | None) -> Float32Array:
    """Apply an fMLLR transform, whose last column is the offset. None is the identity."""
    if transform is None:
        return frames
    matrix = transform.astype(np.float32)
    return np.asarray(frames @ matrix[:, :-1].T + matrix[:, -1])


def splice_and_project(frames: Float32Array, projection: Float64Array | None) -> Float32Array:
    """Splice one utterance to the input dimension of `projection`, and apply that matrix.

    None is the identity.
    """
    if projection is None:
        return frames
    context = projection.shape[1] // frames.shape[1] // 2
    return np.asarray(splice_frames(frames, context) @ projection.T.astype(np.float32))


@dataclass(frozen=True)
class Gmm:
    """An HMM with one Gaussian mixture per pdf."""

    hmm: Hmm
    gaussians: Gaussians
    feature_metadata: FeatureMetadata  # The feature pipeline, up to the projection.
    projection: Float64Array | None = None  # The product of the MLLT and LDA matrices.
    # The speaker-independent Gaussians of a SAT model (Kaldi's `final.alimdl`), for frames
    # without fMLLR.
    unadapted: Gaussians | None = None

    def serialize(self) -> tuple[dict[str, Any], ArrayDict]:
        """Return the header and arrays of a model file."""
        header, arrays = self.hmm.serialize()
        arrays |= self.gaussians.to_arrays()
        if self.projection is not None:
            arrays["projection"] = self.projection
        if self.unadapted is not None:
            arrays |= add_key_prefix("unadapted", self.unadapted.to_arrays())
        return header | {"features": self.feature_metadata.to_header()}, arrays

    @classmethod
    def deserialize(cls, header: dict[str, Any], arrays: ArrayDict) -> "Gmm":
        unadapted_arrays = strip_key_prefix("unadapted", arrays)
        return cls(
            hmm=Hmm.deserialize(header, arrays),
            gaussians=Gaussians.from_arrays(arrays),
            feature_metadata=FeatureMetadata.from_header(header["features"]),
            projection=arrays.get("projection"),
            unadapted=Gaussians.from_arrays(unadapted_arrays) if unadapted_arrays else None,
        )

    @classmethod
    def from_model_file_state(cls, header: dict[str, Any], arrays: ArrayDict) -> "Gmm | None":
        """Return the GMM in a model file of any kind, or None if it has none.

        A network on fMLLR features stores the GMM that estimates its transforms.
        """
        if "front" in header:
            return cls.deserialize(header["front"], strip_key_prefix("front", arrays))
        if "mean" in arrays:
            return cls.deserialize(header, arrays)
        return None

    def save(self, path: PathLike) -> None:
        save_arrays(path, "gmm", *self.serialize())

    @classmethod
    def load(cls, path: PathLike) -> "Gmm":
        gmm = cls.from_model_file_state(*load_arrays(path, None))
        if gmm is None:
            raise InputError(f"{path}: expected a GMM, got a network. Specify a GMM system.")
        return gmm
