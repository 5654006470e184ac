"""The feature extractor interface, and the extractor of Kaldi-compatible MFCCs and filterbanks."""

from typing import Protocol

import numpy as np

from senone.config.base import require_resolved
from senone.config.features import FeatureConfig
from senone.features.spectral_kernels import (
    DITHER_PERIOD_SAMPLES,
    MAX_FRAMES_PER_LANE,
    SpectralTables,
    compute_spectral_features,
)
from senone.formats.feature_metadata import (
    FeatureMetadata,
    get_feature_dim,
    get_frame_length_samples,
    get_frame_shift_samples,
)
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.simd import LANE_COUNT
from senone.utils.types import Float32Array, Int64Array

_POVEY_WINDOW_EXPONENT = 0.85
_MEL_BREAK_HZ = 700
_CEPSTRAL_LIFTER = 22


class FeatureExtractor(Protocol):
    """Converts a waveform to a feature matrix. Threads may share an instance."""

    @property
    def sample_rate(self) -> int:
        """The rate, in Hz, at which `extract` takes its samples."""

    @property
    def frame_shift(self) -> float:
        """The time between consecutive frames, in seconds."""

    @property
    def feature_dim(self) -> int:
        """The number of columns that `extract` returns."""

    def extract(self, samples: Float32Array, utterance_id: str = "") -> Float32Array:
        """Return [frames, feature_dim] features of mono `samples` on the 16-bit scale.

        Any randomness must depend only on the extractor's seed and on `utterance_id`.
        """


def create_extractor(metadata: FeatureMetadata) -> FeatureExtractor:
    """Return the extractor that computes the features that `metadata` describes."""
    if metadata.extractor_config is None:
        raise InputError(
            "This model was trained on precomputed Kaldi or HTK features, which senone cannot "
            "compute from audio. Use it in the workflow, as a `pretrained` system."
        )
    return SpectralExtractor(metadata.extractor_config, metadata.seed)


class SpectralExtractor:
    """A `FeatureExtractor` of MFCCs or log mel filterbank energies, as Kaldi defines them."""

    def __init__(self, config: FeatureConfig, seed: int = 0) -> None:
        self.sample_rate = require_resolved(config.sample_rate)
        self.feature_dim = get_feature_dim(config)
        self._frame_shift_samples = get_frame_shift_samples(config)
        self.frame_shift = self._frame_shift_samples / self.sample_rate
        self._seed = seed
        self._dither_noise = _generate_dither_noise(config, seed)
        self._tables = _build_tables(config)

    def extract(self, samples: Float32Array, utterance_id: str = "") -> Float32Array:
        """Return the features of all complete frames (Kaldi's `snip-edges`)."""
        dither_offset = derive_seed(self._seed, "dither", utterance_id) % DITHER_PERIOD_SAMPLES
        return compute_spectral_features(
            np.ascontiguousarray(samples, np.float32),
            self._dither_noise,
            dither_offset,
            self._frame_shift_samples,
            self._tables,
        )


def _generate_dither_noise(config: FeatureConfig, seed: int) -> Float32Array:
    """Return one period of Gaussian noise, repeated far enough to cover a block from any offset.

    All utterances share it, because drawing new noise would take longer than the extraction.
    """
    noise = np.random.default_rng(seed).standard_normal(DITHER_PERIOD_SAMPLES, np.float32)
    max_block_samples = (
        LANE_COUNT * MAX_FRAMES_PER_LANE * get_frame_shift_samples(config)
        + get_frame_length_samples(config)
        + LANE_COUNT
    )
    return np.resize(noise, DITHER_PERIOD_SAMPLES + max_block_samples) * np.float32(config.dither)


def _build_tables(config: FeatureConfig) -> SpectralTables:
    frame_length = get_frame_length_samples(config)
    bit_count = (frame_length - 1).bit_length() - 1
    fft_bin_count = 1 << bit_count
    angles = np.pi * np.arange(fft_bin_count) / fft_bin_count
    bit_reversal = [int(f"{index:0{bit_count}b}"[::-1], 2) for index in range(fft_bin_count)]
    mel_filters = _build_mel_filters(config, config.mel_bin_count, fft_bin_count)
    output_matrix = _build_output_matrix(config)
    if config.extra_fbank_bins:
        extra_filters = _build_mel_filters(config, config.extra_fbank_bins, fft_bin_count)
        mel_filters = np.vstack([mel_filters, extra_filters])
        output_matrix = _append_extra_fbank_outputs(output_matrix, config)
    return SpectralTables(
        window=(np.hanning(frame_length) ** _POVEY_WINDOW_EXPONENT).astype(np.float32),
        bit_reversal=np.array(bit_reversal),
        cosine=np.cos(angles).astype(np.float32),
        sine=np.sin(angles).astype(np.float32),
        mel_filters=mel_filters,
        mel_filter_ranges=_find_nonzero_ranges(mel_filters),
        output_matrix=output_matrix,
        output_ranges=_find_nonzero_ranges(output_matrix),
    )


def _find_nonzero_ranges(matrix: Float32Array) -> Int64Array:
    """Return, for each row, the start and stop index of the columns that span its nonzeros."""
    ranges = []
    for row in matrix:
        nonzero_columns = np.flatnonzero(row)
        ranges.append((nonzero_columns[0], nonzero_columns[-1] + 1))
    return np.array(ranges)


def _build_mel_filters(
    config: FeatureConfig, filter_count: int, fft_bin_count: int
) -> Float32Array:
    """Return [filter_count, fft_bin_count] triangular filters, equally spaced in mel."""
    nyquist_hz = require_resolved(config.sample_rate) / 2
    high_hz = config.high_hz if config.high_hz > 0 else nyquist_hz + config.high_hz
    if not config.low_hz < high_hz <= nyquist_hz:
        raise InputError(
            f"features: the mel bins span {config.low_hz:g} to {high_hz:g} Hz, but must lie below "
            f"the Nyquist frequency, {nyquist_hz:g} Hz. Change low_hz, high_hz or sample_rate."
        )
    # The mel scale's constant factor cancels out.
    fft_bin_mels = np.log1p(np.arange(fft_bin_count) * nyquist_hz / fft_bin_count / _MEL_BREAK_HZ)
    low_mel = np.log1p(config.low_hz / _MEL_BREAK_HZ)
    high_mel = np.log1p(high_hz / _MEL_BREAK_HZ)
    edge_mels = np.linspace(low_mel, high_mel, filter_count + 2)
    mel_spacing = edge_mels[1] - edge_mels[0]
    weights = np.maximum(1 - abs(fft_bin_mels - edge_mels[1:-1, None]) / mel_spacing, 0)
    if not weights.any(1).all():
        raise InputError(
            f"features: with {filter_count} bands, some mel filters cover no FFT bin. "
            "Use fewer bands."
        )
    return np.asarray(weights, np.float32)


def _build_output_matrix(config: FeatureConfig) -> Float32Array:
    """Return the matrix that maps the log mel energies, then the log frame energy, to features."""
    mel_bin_count = config.mel_bin_count
    if config.kind == "fbank":
        identity = np.eye(mel_bin_count + 1, dtype=np.float32)
        if config.use_energy:
            return np.roll(identity, 1, axis=0)
        return identity[:mel_bin_count]
    cepstral_index = np.arange(config.cepstral_count)[:, None]
    dct_scale = np.sqrt(np.where(cepstral_index, 2, 1) / mel_bin_count)
    dct_angles = np.pi * cepstral_index * (np.arange(mel_bin_count) + 0.5) / mel_bin_count
    dct = dct_scale * np.cos(dct_angles)
    lifter = 1 + _CEPSTRAL_LIFTER / 2 * np.sin(np.pi * cepstral_index / _CEPSTRAL_LIFTER)
    matrix = np.pad(dct * lifter, [(0, 0), (0, 1)])
    if config.use_energy:  # The log frame energy replaces C0.
        matrix[0] = 0
        matrix[0, mel_bin_count] = 1
    return np.asarray(matrix, np.float32)


def _append_extra_fbank_outputs(matrix: Float32Array, config: FeatureConfig) -> Float32Array:
    """Extend an output matrix with rows that copy the second filterbank's log energies."""
    extra_bin_count = config.extra_fbank_bins
    # Its energies lie between those of the first filterbank and the frame energy.
    widened = np.insert(matrix, [config.mel_bin_count] * extra_bin_count, 0, axis=1)
    selection = np.eye(extra_bin_count, widened.shape[1], config.mel_bin_count, np.float32)
    return np.vstack([widened, selection])
