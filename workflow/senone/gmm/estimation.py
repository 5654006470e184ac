"""Accumulate sufficient statistics from aligned frames, re-estimate Gaussians, and split them.

A row of `stats` is the occupancy, then the sums of each feature dimension, then the sums of their
squares: 1 + 2 * feature_dim columns.
"""

import heapq
from typing import NamedTuple

import numpy as np

from senone.decoding.emissions import Mixtures, score_frame_block
from senone.gmm.model import Gaussians
from senone.utils.jit import compile_inline, compile_kernel, map_in_threads
from senone.utils.simd import LANE_COUNT
from senone.utils.types import Array, Float32Array, Float64Array, Int32Array, Int64Array

_VARIANCE_FLOOR = 1e-3
_MIN_POSTERIOR = 1e-4
_MIN_OCCUPANCY = 10  # A Gaussian with at most this many frames is removed.
_MIN_OCCUPANCY_AFTER_SPLIT = 20  # The average over a pdf's Gaussians.
_SPLIT_PERTURBATION = 0.2  # In standard deviations, between a mean and each of its two copies.


class FramesByPdf(NamedTuple):
    """The frames of pdf n are `frame_indices[offsets[n] : offsets[n + 1]]`, in ascending order."""

    frame_indices: Int64Array
    offsets: Int64Array


@compile_kernel
def group_frames_by_pdf(pdfs: Int32Array, pdf_count: int) -> FramesByPdf:
    """Counting-sort the frames by pdf. Frames whose pdf is negative are omitted."""
    offsets = np.zeros(pdf_count + 2, np.int64)
    for pdf in pdfs:
        if pdf >= 0:
            offsets[pdf + 2] += 1
    for pdf in range(pdf_count):
        offsets[pdf + 2] += offsets[pdf + 1]
    frame_indices = np.empty(offsets[-1], np.int64)
    for frame_index, pdf in enumerate(pdfs):
        if pdf >= 0:
            frame_indices[offsets[pdf + 1]] = frame_index
            offsets[pdf + 1] += 1
    return FramesByPdf(frame_indices, offsets)


@compile_inline
def add_scaled(total: Float64Array, factor: float, values: Float64Array) -> None:
    """Add `factor * values` to `total` in place, without a temporary array."""
    for index in range(len(total)):
        total[index] += factor * values[index]


def compute_moments(stats: Float64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the occupancy, mean and variance of each row of `stats`."""
    occupancy = stats[..., 0]
    feature_dim = stats.shape[-1] // 2
    averages = stats[..., 1:] / np.maximum(occupancy, 1e-10)[..., None]
    mean = averages[..., :feature_dim]
    variance = averages[..., feature_dim:] - mean**2
    return occupancy, mean, variance


def accumulate_stats(
    gaussians: Gaussians, frames: Float32Array, frames_by_pdf: FramesByPdf, thread_count: int
) -> tuple[Float64Array, float]:
    """Return each Gaussian's statistics, and the total log-likelihood of the frames.

    One thread sums all frames of a pdf, in order, so the result does not depend on `thread_count`.
    """
    mixtures = gaussians.to_mixtures()
    frame_indices, offsets = frames_by_pdf
    stats = np.zeros((len(gaussians.pdf), 1 + 2 * frames.shape[1]))

    def accumulate_pdf(pdf: int) -> float:
        pdf_frame_indices = frame_indices[offsets[pdf] : offsets[pdf + 1]]
        return _accumulate_pdf_stats(mixtures, pdf, frames, pdf_frame_indices, stats)

    pdf_count = len(mixtures.first_gaussian) - 1
    log_likelihoods = map_in_threads(accumulate_pdf, range(pdf_count), thread_count)
    return stats, sum(log_likelihoods)


@compile_kernel
def _accumulate_pdf_stats(
    mixtures: Mixtures,
    pdf: int,
    frames: Float32Array,
    frame_indices: Int64Array,
    stats: Float64Array,
) -> float:
    """Add the frames to the `stats` of one pdf's Gaussians, and return their log-likelihood."""
    first_gaussian = mixtures.first_gaussian[pdf]
    gaussian_count = mixtures.first_gaussian[pdf + 1] - first_gaussian
    feature_dim = frames.shape[1]
    block = np.zeros((feature_dim, LANE_COUNT), np.float32)
    frame_stats = np.ones((LANE_COUNT, 1 + 2 * feature_dim))
    likelihoods = np.empty((gaussian_count + 1, LANE_COUNT), np.float32)  # Up to a factor.
    log_likelihoods = np.empty(LANE_COUNT, np.float32)
    total_log_likelihood = 0.0
    for start in range(0, len(frame_indices), LANE_COUNT):
        block_size = min(LANE_COUNT, len(frame_indices) - start)
        for lane in range(block_size):
            for dimension in range(feature_dim):
                value = frames[frame_indices[start + lane], dimension]
                block[dimension, lane] = value
                frame_stats[lane, 1 + dimension] = value
                frame_stats[lane, 1 + feature_dim + dimension] = np.float64(value) * value
        score_frame_block(mixtures, pdf, block, 0, likelihoods, log_likelihoods, 0)
        for lane in range(block_size):
            total_log_likelihood += log_likelihoods[lane]
            normalizer = 0.0
            for gaussian in range(gaussian_count):
                normalizer += likelihoods[gaussian, lane]
            for gaussian in range(gaussian_count):
                if likelihoods[gaussian, lane] > _MIN_POSTERIOR * normalizer:
                    posterior = likelihoods[gaussian, lane] / normalizer
                    row = first_gaussian + gaussian
                    for column in range(frame_stats.shape[1]):
                        stats[row, column] += posterior * frame_stats[lane, column]
    return total_log_likelihood


@compile_kernel
def find_best_gaussians(mixtures: Mixtures, frames: Float32Array, pdfs: Int32Array) -> Int64Array:
    """Return the most likely Gaussian of each frame's pdf, or -1 where the pdf is negative."""
    pdf_count = len(mixtures.first_gaussian) - 1
    frame_indices, offsets = group_frames_by_pdf(pdfs, pdf_count)
    best_gaussians = np.full(len(frames), -1)
    block = np.zeros((frames.shape[1], LANE_COUNT), np.float32)
    likelihoods = np.empty((len(mixtures.constant) + 1, LANE_COUNT), np.float32)
    log_likelihoods = np.empty(LANE_COUNT, np.float32)
    for pdf in range(pdf_count):
        first_gaussian = mixtures.first_gaussian[pdf]
        gaussian_count = mixtures.first_gaussian[pdf + 1] - first_gaussian
        for start in range(offsets[pdf], offsets[pdf + 1], LANE_COUNT):
            block_indices = frame_indices[start : min(start + LANE_COUNT, offsets[pdf + 1])]
            for lane, dimension in np.ndindex(len(block_indices), len(block)):
                block[dimension, lane] = frames[block_indices[lane], dimension]
            score_frame_block(mixtures, pdf, block, 0, likelihoods, log_likelihoods, 0)
            for lane, frame_index in enumerate(block_indices):
                best = 0
                for gaussian in range(gaussian_count):
                    if likelihoods[gaussian, lane] > likelihoods[best, lane]:
                        best = gaussian
                best_gaussians[frame_index] = first_gaussian + best
    return best_gaussians


@compile_kernel
def accumulate_group_stats(
    frames: Float32Array, group_ids: Int64Array, group_count: int
) -> Float64Array:
    """Return the statistics of each group's frames. Frames with a negative id are omitted."""
    feature_dim = frames.shape[1]
    stats = np.zeros((group_count, 1 + 2 * feature_dim))
    for frame_index, group_id in enumerate(group_ids):
        if group_id >= 0:
            stats[group_id, 0] += 1
            for dimension in range(feature_dim):
                value = np.float64(frames[frame_index, dimension])
                stats[group_id, 1 + dimension] += value
                stats[group_id, 1 + feature_dim + dimension] += value * value
    return stats


def estimate_single_gaussians(stats: Float64Array) -> Gaussians:
    """Estimate one Gaussian per pdf. A pdf with too few frames gets the global Gaussian."""
    pdf_count = len(stats)
    _, global_mean, global_variance = compute_moments(np.tile(stats.sum(0), (pdf_count, 1)))
    global_gaussians = Gaussians(
        pdf=np.arange(pdf_count),
        weight=np.ones(pdf_count),
        mean=global_mean,
        variance=np.maximum(global_variance, _VARIANCE_FLOOR),
    )
    return update_gaussians(global_gaussians, stats, variance_smoothing=0)


def update_gaussians(
    gaussians: Gaussians, stats: Float64Array, variance_smoothing: float
) -> Gaussians:
    """Return the maximum-likelihood estimate from `stats`.

    Each variance is smoothed towards its pdf's, with the weight of `variance_smoothing` frames.
    Gaussians with too few frames are removed, except the one with the highest occupancy in its
    pdf, which keeps its mean and variance.
    """
    occupancy, mean, variance = compute_moments(stats)
    first_gaussians = _find_first_gaussians(gaussians.pdf)
    _, _, pdf_variance = compute_moments(np.add.reduceat(stats, first_gaussians))
    smoothing_weight = variance_smoothing / (occupancy + variance_smoothing + 1e-10)
    variance += (pdf_variance[gaussians.pdf] - variance) * smoothing_weight[:, None]
    variance = np.maximum(variance, _VARIANCE_FLOOR)

    has_enough_frames = occupancy > _MIN_OCCUPANCY
    is_kept = has_enough_frames.copy()
    is_kept[_find_pdf_argmax(gaussians.pdf, occupancy)] = True
    weight = np.maximum(occupancy, 1e-10) * is_kept
    updated = Gaussians(
        pdf=gaussians.pdf,
        weight=weight / np.add.reduceat(weight, first_gaussians)[gaussians.pdf],
        mean=np.where(has_enough_frames[:, None], mean, gaussians.mean),
        variance=np.where(has_enough_frames[:, None], variance, gaussians.variance),
    )
    return updated.select_rows(is_kept)


def split_gaussians(
    gaussians: Gaussians, pdf_occupancies: Array, target_count: int, rng: np.random.Generator
) -> Gaussians:
    """Split Gaussians (mix up) towards a total of `target_count`.

    Each round splits the Gaussian with the largest weight in each pdf that is below its allocation.
    """
    allocation = _allocate_gaussians(pdf_occupancies, target_count)
    while (needs_split := np.bincount(gaussians.pdf) < allocation).any():
        copy_counts = np.ones(len(gaussians.pdf), np.int64)
        copy_counts[_find_pdf_argmax(gaussians.pdf, gaussians.weight)[needs_split]] = 2
        gaussians = gaussians.select_rows(np.repeat(np.arange(len(copy_counts)), copy_counts))
        second_copies = (np.cumsum(copy_counts) - 1)[copy_counts == 2]
        first_copies = second_copies - 1
        perturbation = np.sqrt(gaussians.variance[second_copies]) * _SPLIT_PERTURBATION
        perturbation *= rng.standard_normal(perturbation.shape)
        gaussians.weight[first_copies] /= 2
        gaussians.weight[second_copies] /= 2
        gaussians.mean[first_copies] -= perturbation
        gaussians.mean[second_copies] += perturbation
    return gaussians


def _allocate_gaussians(pdf_occupancies: Array, target_count: int) -> list[int]:
    """Divide `target_count` among the pdfs, in proportion to the fourth root of the occupancy."""
    allocation = [1] * len(pdf_occupancies)
    priorities = (pdf_occupancies**0.25).tolist()
    heap = sorted((-priority, pdf) for pdf, priority in enumerate(priorities))
    remaining_count = target_count - len(pdf_occupancies)
    while heap and remaining_count > 0:
        _, pdf = heapq.heappop(heap)
        if (allocation[pdf] + 1) * _MIN_OCCUPANCY_AFTER_SPLIT < pdf_occupancies[pdf]:
            allocation[pdf] += 1
            remaining_count -= 1
            heapq.heappush(heap, (-priorities[pdf] / allocation[pdf], pdf))
    return allocation


def _find_first_gaussians(pdfs: Int64Array) -> Int64Array:
    return np.flatnonzero(np.diff(pdfs, prepend=-1))


def _find_pdf_argmax(pdfs: Int64Array, values: Float64Array) -> Int64Array:
    """Return the index of the Gaussian with the largest value in each pdf."""
    return np.lexsort((-values, pdfs))[_find_first_gaussians(pdfs)]
