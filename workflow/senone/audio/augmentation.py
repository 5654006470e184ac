"""Augmentation of training audio with additive noise and reverberation, recorded or synthetic."""

import numpy as np
from numpy.random import Generator

from senone.audio.reader import list_audio_files, read_audio, read_audio_header
from senone.config.augmentation import NoiseReverbConfig
from senone.utils.errors import InputError
from senone.utils.types import Array, Float32Array

_MAX_RIR_SECONDS = 2
_NOISE_PROBABILITY_AFTER_REVERB = 0.5
_RT60_RANGE_SECONDS = (0.1, 0.7)
_LOG10_TAIL_NORM_RANGE = (-0.6, 0.2)  # Relative to the direct path.
_MIN_NOISE_SHAPING_HZ = 50
_MIN_RMS = 1e-10


class NoiseReverbAugmenter:
    """Applies a room impulse response (RIR), additive noise, or both."""

    def __init__(self, config: NoiseReverbConfig, sample_rate: int) -> None:
        self._config = config
        self._sample_rate = sample_rate
        self._noise_paths = list_audio_files(config.noise_paths)
        self._rir_paths = list_audio_files(config.rir_paths)

    def augment_samples(self, samples: Float32Array, rng: Generator) -> Float32Array:
        """Return an augmented copy of `samples`.

        It has the same length and no delay, so VAD decisions on `samples` also apply to it.
        """
        speech_rms = _compute_rms(samples)
        is_reverberated = rng.random() < self._config.reverb_probability
        if is_reverberated:
            reverberated = _convolve_with_rir(samples, self._sample_rir(rng))
            samples = reverberated.astype(np.float32) * (speech_rms / _compute_rms(reverberated))
        if not is_reverberated or rng.random() < _NOISE_PROBABILITY_AFTER_REVERB:
            noise = self._sample_noise(len(samples), rng)
            snr_db = rng.uniform(min(self._config.snr_range_db), max(self._config.snr_range_db))
            noise_gain = speech_rms / _compute_rms(noise) * 10 ** (-snr_db / 20)
            samples = samples + noise * noise_gain
        return samples.astype(np.float32)

    def _sample_rir(self, rng: Generator) -> Float32Array:
        if not self._rir_paths:
            return _synthesize_rir(self._sample_rate, rng)
        path = self._rir_paths[int(rng.integers(len(self._rir_paths)))]
        rir = read_audio(path, self._sample_rate, start=0, end=_MAX_RIR_SECONDS, channel=0)
        if not rir.any():
            raise InputError(f"{path}: this impulse response is silent. Remove it.")
        return rir

    def _sample_noise(self, sample_count: int, rng: Generator) -> Float32Array:
        if not self._noise_paths:
            return _synthesize_noise(sample_count, self._sample_rate, rng)
        path = self._noise_paths[int(rng.integers(len(self._noise_paths)))]
        duration = sample_count / self._sample_rate
        start = rng.uniform(0, max(read_audio_header(path).duration_seconds - duration, 0))
        noise = read_audio(path, self._sample_rate, start, start + duration)
        return np.resize(noise, sample_count)  # A short recording repeats.


def _convolve_with_rir(samples: Float32Array, rir: Float32Array) -> Array:
    """Convolve by FFT, and remove the delay of the direct path, which is the RIR's peak."""
    fft_size = 1 << (len(samples) + len(rir)).bit_length()
    convolved = np.fft.irfft(np.fft.rfft(samples, fft_size) * np.fft.rfft(rir, fft_size))
    delay = abs(rir).argmax()
    return convolved[delay : delay + len(samples)]


def _synthesize_rir(sample_rate: int, rng: Generator) -> Float32Array:
    """Return a unit impulse, followed by Gaussian noise that decays by 60 dB."""
    sample_count = round(rng.uniform(*_RT60_RANGE_SECONDS) * sample_rate)
    decay = np.logspace(0, -3, sample_count, dtype=np.float32)
    rir = rng.standard_normal(sample_count, np.float32) * decay
    rir *= 10 ** rng.uniform(*_LOG10_TAIL_NORM_RANGE) / np.linalg.norm(rir)
    rir[0] = 1
    return rir


def _synthesize_noise(sample_count: int, sample_rate: int, rng: Generator) -> Float32Array:
    """Return noise with a spectral slope between white and brown, and a slowly varying gain."""
    spectrum = np.fft.rfft(rng.standard_normal(1 << sample_count.bit_length(), np.float32))
    frequencies = np.linspace(0, sample_rate / 2, len(spectrum), dtype=np.float32)
    # The gain is linear between knots that are about half a second apart.
    knot_gains = rng.uniform(0.3, 1, 2 + 2 * sample_count // sample_rate)
    knot_positions = np.linspace(0, len(knot_gains) - 1, sample_count)
    gains = np.interp(knot_positions, np.arange(len(knot_gains)), knot_gains)
    spectral_envelope = frequencies.clip(_MIN_NOISE_SHAPING_HZ) ** -rng.random()
    noise = np.fft.irfft(spectrum * spectral_envelope)[:sample_count]
    return np.asarray(noise * gains, np.float32)


def _compute_rms(samples: Array) -> float:
    return max(float(np.sqrt(np.mean(np.square(samples)))), _MIN_RMS)
