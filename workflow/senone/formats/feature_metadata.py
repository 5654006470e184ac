"""The description of a feature pipeline that feature stores, archives and models carry.

Config resolution reads it for `pretrained` systems, so this module imports neither torch nor Numba.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from senone.config.base import require_resolved
from senone.config.features import (
    SPECTRAL_FRAME_LENGTH_MS,
    SPECTRAL_FRAME_SHIFT_MS,
    CmvnMode,
    FeatureConfig,
    FeatureTransformConfig,
    SpeechFrameConfig,
)

DEFAULT_DELTA_WINDOW = 2


def get_frame_length_samples(config: FeatureConfig) -> int:
    """Return the length of the analysis window of MFCC and filterbank features."""
    return require_resolved(config.sample_rate) * SPECTRAL_FRAME_LENGTH_MS // 1000


def get_frame_shift_samples(config: FeatureConfig) -> int:
    """Return the frame shift of MFCC and filterbank features."""
    return require_resolved(config.sample_rate) * SPECTRAL_FRAME_SHIFT_MS // 1000


def get_feature_dim(config: FeatureConfig) -> int:
    """Return the dimension of the extracted features, including any extra filterbank."""
    if config.kind == "mfcc":
        return config.cepstral_count + config.extra_fbank_bins
    return config.mel_bin_count + int(config.use_energy) + config.extra_fbank_bins


@dataclass(frozen=True)
class PrecomputedFeatures:
    """Features that Kaldi or HTK extracted, and that senone cannot compute from audio."""

    feature_dim: int
    frame_shift: float  # In seconds.
    htk_kind: str | None = None  # HTK's parameter kind. None for Kaldi's features.

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(header["columns"], header["period"], header.get("kind"))

    def to_header(self) -> dict[str, Any]:
        header: dict[str, Any] = {"columns": self.feature_dim, "period": self.frame_shift}
        if self.htk_kind is not None:
            header["kind"] = self.htk_kind
        return header


@dataclass(frozen=True)
class FeatureTransform:
    """What an acoustic model applies to extracted features: CMVN, then deltas."""

    cmvn: CmvnMode = "none"
    delta_order: int = 0
    delta_window: int | None = None  # None means `DEFAULT_DELTA_WINDOW`, and is not stored.
    global_mean: tuple[float, ...] | None = None  # The training set's, for `online` CMVN.

    @classmethod
    def from_config(cls, config: FeatureTransformConfig) -> Self:
        return cls(config.cmvn, config.delta_order)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        global_mean = tuple(header["mean"]) if "mean" in header else None
        return cls(header["normalise"], header["deltas"], header.get("delta_window"), global_mean)

    def to_header(self) -> dict[str, Any]:
        header: dict[str, Any] = {"normalise": self.cmvn, "deltas": self.delta_order}
        if self.delta_window is not None:
            header["delta_window"] = self.delta_window
        if self.global_mean is not None:
            header["mean"] = list(self.global_mean)
        return header


IDENTITY_TRANSFORM = FeatureTransform()


@dataclass(frozen=True)
class FeatureMetadata:
    """All that is needed to compute the same features from other audio.

    A feature store has only `source` and `seed`. Acoustic models and their archives add
    `transform`; speaker models and their archives add `speech_frames`.
    """

    source: FeatureConfig | PrecomputedFeatures  # A config's `sample_rate` is resolved.
    seed: int = 0  # Of the dither.
    transform: FeatureTransform | None = None
    speech_frames: SpeechFrameConfig | None = None

    @property
    def extractor_config(self) -> FeatureConfig | None:
        """The config of the extractor, or None for precomputed features."""
        return self.source if isinstance(self.source, FeatureConfig) else None

    @property
    def feature_dim(self) -> int:
        """The dimension before deltas, including `extra_fbank_bins`."""
        if isinstance(self.source, PrecomputedFeatures):
            return self.source.feature_dim
        return get_feature_dim(self.source)

    @property
    def extra_fbank_bins(self) -> int:
        """The number of trailing dimensions that bypass a GMM's LDA and fMLLR transforms."""
        if isinstance(self.source, PrecomputedFeatures):
            return 0
        return self.source.extra_fbank_bins

    @property
    def frame_shift(self) -> float:
        """The time between consecutive frames, in seconds."""
        if isinstance(self.source, PrecomputedFeatures):
            return float(self.source.frame_shift)
        return get_frame_shift_samples(self.source) / require_resolved(self.source.sample_rate)

    def get_transform(self) -> FeatureTransform:
        """Return `transform`, or the identity if there is none."""
        return self.transform or IDENTITY_TRANSFORM

    def with_deltas(self, order: int, window: int) -> Self:
        """Return a copy whose transform has this delta order and window."""
        transform = replace(self.get_transform(), delta_order=order, delta_window=window)
        return replace(self, transform=transform)

    def with_gmm_transform(self, gmm_features: "FeatureMetadata") -> Self:
        """Return a copy with the CMVN, deltas and seed of the GMM that adapts a network's input."""
        gmm_transform = gmm_features.get_transform()
        transform = replace(
            self.get_transform(), cmvn=gmm_transform.cmvn, delta_order=gmm_transform.delta_order
        )
        return replace(self, seed=gmm_features.seed, transform=transform)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        """Parse a model header's `features`, or the metadata of a feature store."""
        source: FeatureConfig | PrecomputedFeatures
        if "stored" in header:
            source = PrecomputedFeatures.from_header(header["stored"])
        else:
            source = FeatureConfig.from_params(header["options"])
        transform = FeatureTransform.from_header(header) if "deltas" in header else None
        speech_frames = SpeechFrameConfig.from_params(header) if "speech" in header else None
        return cls(source, header.get("seed", 0), transform, speech_frames)

    def to_header(self) -> dict[str, Any]:
        """Invert `from_header`."""
        header: dict[str, Any]
        if isinstance(self.source, PrecomputedFeatures):
            header = {"stored": self.source.to_header()}
        else:
            header = {"options": self.source.to_params(), "seed": self.seed}
        if self.transform is not None:
            header |= self.transform.to_header()
        if self.speech_frames is not None:
            # A subclass, such as a stage's config, has further settings that are not stored.
            header |= SpeechFrameConfig.from_config(self.speech_frames).to_params()
        return header
