"""Augmentation of a minibatch's features: band shift, gain, SpecAugment and noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from senone.config.augmentation import FeatureAugmentationConfig
from senone.config.features import FeatureConfig
from senone.formats.feature_metadata import get_feature_dim

_FRAMES_PER_KNOT = 30  # The band shift and the gain are interpolated between random knots.
_FRAMES_PER_TIME_MASK = 50
_BAND_MASK_COUNT = 2


@dataclass(frozen=True)
class FeatureAugmenter:
    """It draws from PyTorch's default generator, which the trainer seeds at each step."""

    config: FeatureAugmentationConfig
    features: FeatureConfig | None  # None if the features are precomputed or transformed.
    mean: Tensor  # [feature_dim]: the value under a mask
    standard_deviation: Tensor  # [feature_dim]: the unit of `gain` and `noise`

    def __call__(self, inputs: Tensor) -> Tensor:
        """Augment [examples, frames, feature_dim] `inputs`, without changing them in place."""
        config = self.config
        example_count, frame_count, feature_dim = inputs.shape
        static_dim = get_feature_dim(self.features) if self.features else feature_dim
        if self.features and self.features.kind == "fbank" and (config.band_shift or config.gain):
            spectra = inputs.reshape(example_count, frame_count, -1, static_dim)
            first_mel_bin = 1 if self.features.use_energy else 0
            inputs = self._shift_bands(spectra, first_mel_bin).view_as(inputs)
            gains = _sample_trajectories(torch.randn, inputs) * config.gain
            inputs[:, :, :static_dim] += gains * self.standard_deviation[:static_dim]
        if config.band_mask:
            mask = _sample_masks(inputs, static_dim, _BAND_MASK_COUNT, config.band_mask)
            mask = mask.repeat(1, feature_dim // static_dim)
            inputs = torch.where(mask[:, None], self.mean, inputs)
        if config.time_mask:
            mask_count = math.ceil(frame_count / _FRAMES_PER_TIME_MASK)
            max_width = 2 * config.time_mask * frame_count / mask_count
            mask = _sample_masks(inputs, frame_count, mask_count, max_width)
            inputs = torch.where(mask[:, :, None], self.mean, inputs)
        if config.noise:
            noise = torch.randn_like(inputs)
            inputs = inputs.addcmul(noise, self.standard_deviation, value=config.noise)
        return inputs

    def _shift_bands(self, spectra: Tensor, first_mel_bin: int) -> Tensor:
        """Shift [examples, frames, delta orders, static_dim] along the mel bins, as VTLP does.

        The energy, which precedes `first_mel_bin`, is unchanged.
        """
        static_dim = spectra.shape[3]
        bins = torch.arange(static_dim, device=spectra.device)
        unit_shifts = 2 * _sample_trajectories(torch.rand, spectra)[..., None] - 1
        positions = (bins + unit_shifts * self.config.band_shift).clamp(
            first_mel_bin, static_dim - 1
        )
        positions = torch.where(bins < first_mel_bin, 0, positions)
        lower_bins = positions.long().clamp(max=static_dim - 2)
        lower_values = spectra.gather(3, lower_bins.expand_as(spectra))
        upper_values = spectra.gather(3, (lower_bins + 1).expand_as(spectra))
        return lower_values.lerp(upper_values, positions - lower_bins)


def _sample_trajectories(sample: Callable[..., Tensor], inputs: Tensor) -> Tensor:
    """Return [examples, frames, 1] piecewise linear random values; one frame for short examples."""
    example_count, frame_count = inputs.shape[:2]
    knot_count = math.ceil(frame_count / _FRAMES_PER_KNOT)
    values = sample(example_count, 1, knot_count, device=inputs.device, dtype=inputs.dtype)
    if knot_count > 1:
        values = nn.functional.interpolate(values, frame_count, mode="linear")
    return values.mT


def _sample_masks(inputs: Tensor, size: int, range_count: int, max_width: float) -> Tensor:
    """Return an [examples, size] mask that is true in `range_count` random ranges per example."""
    centers, widths = torch.rand(2, len(inputs), range_count, 1, device=inputs.device)
    positions = torch.arange(size, device=inputs.device) + 0.5
    return torch.any((positions - centers * size).abs() < widths * max_width / 2, 1)
