"""Numba kernels for MFCCs and filterbanks, which process one frame in each SIMD lane."""

from typing import NamedTuple

import numpy as np

from senone.utils.jit import compile_kernel
from senone.utils.simd import (
    LANE_COUNT,
    broadcast_scalar,
    compute_vector_log,
    compute_vector_max,
    load_vector,
    store_vector,
    transpose_block,
)
from senone.utils.types import Float32Array, Int64Array

DITHER_PERIOD_SAMPLES = 1 << 18
MAX_FRAMES_PER_LANE = 8
_ENERGY_FLOOR = float(np.finfo(np.float32).eps)
_PREEMPHASIS = 0.97


class SpectralTables(NamedTuple):
    """The precomputed coefficients of an extractor."""

    window: Float32Array  # [frame length]
    bit_reversal: Int64Array  # [FFT bins], the FFT's input permutation
    cosine: Float32Array  # [FFT bins], twiddle factors for angles from 0 to pi
    sine: Float32Array
    mel_filters: Float32Array  # [mel bins, FFT bins]
    mel_filter_ranges: Int64Array  # [mel bins, 2], start and stop of each filter's nonzeros
    # [feature_dim, mel bins + 1], applied to the log mel energies and then the log frame energy
    output_matrix: Float32Array
    output_ranges: Int64Array  # [feature_dim, 2], start and stop of each row's nonzeros


@compile_kernel
def compute_spectral_features(
    samples: Float32Array,
    dither_noise: Float32Array,
    dither_offset: int,
    frame_shift: int,
    tables: SpectralTables,
) -> Float32Array:
    """Return [frames, feature_dim] features. `frame_shift` is in samples."""
    frame_length = len(tables.window)
    fft_bin_count = len(tables.bit_reversal)
    mel_bin_count = len(tables.mel_filters)
    feature_dim = len(tables.output_matrix)
    frame_count = max(1 + (len(samples) - frame_length) // frame_shift, 0)
    features = np.empty((frame_count, feature_dim), np.float32)

    # Each lane takes consecutive frames, so that overlapping samples are transposed only once.
    lane_frames = min(-(-frame_count // LANE_COUNT), MAX_FRAMES_PER_LANE)
    margin = frame_length + LANE_COUNT
    dithered = np.zeros(LANE_COUNT * lane_frames * frame_shift + margin, np.float32)
    lane_samples = np.empty((lane_frames * frame_shift + margin, LANE_COUNT), np.float32)
    fft_buffer = np.empty((2 * fft_bin_count, LANE_COUNT), np.float32)
    power = np.empty((fft_bin_count, LANE_COUNT), np.float32)
    log_energies = np.empty((mel_bin_count + 1, LANE_COUNT), np.float32)
    outputs = np.empty((feature_dim, LANE_COUNT), np.float32)

    for block_start in range(0, frame_count, max(lane_frames, 1) * LANE_COUNT):
        remaining_frames = frame_count - block_start
        lane_frames = min(-(-remaining_frames // LANE_COUNT), lane_frames)
        first_sample = block_start * frame_shift
        block_samples = samples[first_sample:][: len(dithered)]
        block_noise = dither_noise[(dither_offset + first_sample) % DITHER_PERIOD_SAMPLES :]
        for n in range(len(block_samples)):
            dithered[n] = block_samples[n] + block_noise[n]
        for n in range(0, (lane_frames - 1) * frame_shift + frame_length, LANE_COUNT):
            transpose_block(dithered, n, lane_frames * frame_shift, lane_samples[n:])

        for step in range(lane_frames):
            frame_samples = lane_samples[step * frame_shift :]
            _window_frames(frame_samples, tables, fft_buffer, log_energies[mel_bin_count])
            _compute_power_spectrum(fft_buffer, tables, power)
            for mel_bin in range(mel_bin_count):
                total = broadcast_scalar(0)
                ranges = tables.mel_filter_ranges
                for k in range(ranges[mel_bin, 0], ranges[mel_bin, 1]):
                    weight = tables.mel_filters[mel_bin, k]
                    total = total + load_vector(power, k * LANE_COUNT) * weight
                log_energy = compute_vector_log(compute_vector_max(total, _ENERGY_FLOOR))
                store_vector(log_energies, mel_bin * LANE_COUNT, log_energy)
            for column in range(feature_dim):
                total = broadcast_scalar(0)
                for k in range(tables.output_ranges[column, 0], tables.output_ranges[column, 1]):
                    weight = tables.output_matrix[column, k]
                    total = total + load_vector(log_energies, k * LANE_COUNT) * weight
                store_vector(outputs, column * LANE_COUNT, total)
            active_lane_count = min(-(-(remaining_frames - step) // lane_frames), LANE_COUNT)
            for lane in range(active_lane_count):
                frame = features[block_start + lane * lane_frames + step]
                for column in range(len(frame)):
                    frame[column] = outputs[column, lane]
    return features


@compile_kernel
def _window_frames(
    samples: Float32Array,
    tables: SpectralTables,
    fft_buffer: Float32Array,
    log_energy: Float32Array,
) -> None:
    """Remove each lane's DC offset, pre-emphasize and window it, and write its raw log energy.

    The result goes to `fft_buffer` as zero-padded complex pairs in bit-reversed order.
    """
    frame_length = len(tables.window)
    total = broadcast_scalar(0)
    energy = broadcast_scalar(0)
    for n in range(frame_length):
        total = total + load_vector(samples, n * LANE_COUNT)
    mean = total * (1 / frame_length)
    previous_sample = load_vector(samples, 0) - mean
    for n in range(len(fft_buffer)):
        windowed = broadcast_scalar(0)
        if n < frame_length:
            sample = load_vector(samples, n * LANE_COUNT) - mean
            energy = energy + sample * sample
            windowed = (sample - previous_sample * _PREEMPHASIS) * tables.window[n]
            previous_sample = sample
        row = 2 * tables.bit_reversal[n >> 1] + (n & 1)
        store_vector(fft_buffer, row * LANE_COUNT, windowed)
    store_vector(log_energy, 0, compute_vector_log(compute_vector_max(energy, _ENERGY_FLOOR)))


@compile_kernel
def _compute_power_spectrum(
    fft_buffer: Float32Array, tables: SpectralTables, power: Float32Array
) -> None:
    """Compute each lane's real FFT, as a complex radix-2 FFT of half the length, in place."""
    bin_count = len(power)
    complex_stride = 2 * LANE_COUNT
    half_size = 1
    while half_size < bin_count:
        twiddle_stride = bin_count // half_size
        for group_start in range(0, bin_count, 2 * half_size):
            for j in range(half_size):
                cosine = tables.cosine[j * twiddle_stride]
                sine = tables.sine[j * twiddle_stride]
                a = (group_start + j) * complex_stride
                b = (group_start + j + half_size) * complex_stride
                a_real = load_vector(fft_buffer, a)
                a_imag = load_vector(fft_buffer, a + LANE_COUNT)
                b_real = load_vector(fft_buffer, b)
                b_imag = load_vector(fft_buffer, b + LANE_COUNT)
                real = b_real * cosine + b_imag * sine
                imag = b_imag * cosine - b_real * sine
                store_vector(fft_buffer, a, a_real + real)
                store_vector(fft_buffer, a + LANE_COUNT, a_imag + imag)
                store_vector(fft_buffer, b, a_real - real)
                store_vector(fft_buffer, b + LANE_COUNT, a_imag - imag)
        half_size *= 2
    # Bins k and -k together give the spectra of the even and of the odd samples.
    for k in range(bin_count):
        a = k * complex_stride
        b = (-k & (bin_count - 1)) * complex_stride
        a_real = load_vector(fft_buffer, a)
        a_imag = load_vector(fft_buffer, a + LANE_COUNT)
        b_real = load_vector(fft_buffer, b)
        b_imag = load_vector(fft_buffer, b + LANE_COUNT)
        odd_real = a_imag + b_imag
        odd_imag = b_real - a_real
        real = a_real + b_real + odd_real * tables.cosine[k] + odd_imag * tables.sine[k]
        imag = a_imag - b_imag + odd_imag * tables.cosine[k] - odd_real * tables.sine[k]
        store_vector(power, k * LANE_COUNT, (real * real + imag * imag) * 0.25)
