"""Adapt a trained GMM: its features to a speaker by fMLLR, or its Gaussians to a corpus by MAP."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from senone.config.gmm import MapAdaptationConfig
from senone.decoding.emissions import Mixtures
from senone.features import FeatureReader
from senone.formats import FrameSource
from senone.gmm.estimation import FramesByPdf, accumulate_stats, group_frames_by_pdf
from senone.gmm.model import Gaussians, Gmm, apply_affine_transform, splice_and_project
from senone.gmm.training_set import PDF_COLUMN, TrainingSet
from senone.gmm.transforms import MIN_FMLLR_FRAMES, FmllrEstimator
from senone.utils.jit import map_in_threads
from senone.utils.types import Float32Array, Float64Array, Int32Array

# Takes an utterance's id, mixtures and frames. Returns each frame's pdf, or None if it fails.
PdfAligner = Callable[[str, Mixtures, Float32Array], Int32Array | None]
_MAP_ITERATIONS = 4


class SpeakerAdapter:
    """Applies a GMM's projection to one speaker's features and, for a SAT model, fMLLR."""

    def __init__(self, gmm: Gmm) -> None:
        self._projection = gmm.projection
        self._estimator: FmllrEstimator | None = None
        if gmm.unadapted is None:
            self._unadapted_mixtures = gmm.gaussians.to_mixtures()
        else:
            self._unadapted_mixtures = gmm.unadapted.to_mixtures()
            self._estimator = FmllrEstimator(gmm.gaussians, gmm.hmm.get_speech_pdf_mask())

    def __call__(
        self,
        features: Mapping[str, Float32Array],
        align_pdfs: PdfAligner,
        pass_count: int = 1,
        thread_count: int = 1,
    ) -> tuple[Mixtures, dict[str, Float32Array]]:
        """Return the mixtures and features for the speaker's final search.

        Each pass aligns all utterances and re-estimates the transform. A speaker with too little
        speech gets the speaker-independent mixtures and no transform.
        """
        projected = {
            key: splice_and_project(frames, self._projection) for key, frames in features.items()
        }
        if self._estimator is None or sum(map(len, projected.values())) < MIN_FMLLR_FRAMES:
            return self._unadapted_mixtures, projected
        mixtures = self._unadapted_mixtures
        adapted = projected
        transform = None

        def align_utterance(key: str) -> tuple[str, Int32Array | None]:
            return key, align_pdfs(key, mixtures, adapted[key])

        for _ in range(pass_count):
            pdfs = dict(map_in_threads(align_utterance, list(projected), thread_count))
            transform = self.estimate_transform(projected, pdfs, transform)
            if transform is None:
                return self._unadapted_mixtures, projected
            mixtures = self._estimator.mixtures
            adapted = {
                key: apply_affine_transform(frames, transform) for key, frames in projected.items()
            }
        return mixtures, adapted

    def estimate_transform(
        self,
        projected: Mapping[str, Float32Array],
        pdfs: Mapping[str, Int32Array | None],
        previous_transform: Float64Array | None = None,
    ) -> Float64Array | None:
        """Return the fMLLR transform, or None without a SAT model or enough aligned speech."""
        aligned_pdfs = {key: sequence for key, sequence in pdfs.items() if sequence is not None}
        if self._estimator is None or not aligned_pdfs:
            return None
        frames = np.vstack([projected[key] for key in aligned_pdfs])
        frame_pdfs = np.concatenate(list(aligned_pdfs.values()))
        return self._estimator.estimate_transform(frames, frame_pdfs, previous_transform)


class AdaptedFeatures:
    """Reads features in a GMM's space, with fMLLR transforms estimated from `alignments`.

    Extra filterbank columns are passed through unchanged, after the GMM's features.
    """

    def __init__(
        self,
        reader: FeatureReader,
        gmm: Gmm,
        speaker_groups: Iterable[list[str]],
        alignments: FrameSource,
    ) -> None:
        self.store = reader.store
        self.metadata = reader.metadata
        extra_fbank_bins = self.metadata.extra_fbank_bins
        self.feature_dim = gmm.gaussians.mean.shape[1] + extra_fbank_bins
        self._gmm_input_dim = reader.feature_dim - extra_fbank_bins
        self._reader = reader
        self._projection = gmm.projection
        self._transforms: dict[str, Float64Array | None] = {}
        adapter = SpeakerAdapter(gmm)
        for group in speaker_groups:
            keys = [key for key in group if key in alignments]
            projected = {key: self._project_frames(frames) for key, frames in reader.items(keys)}
            pdfs = {key: alignment[:, PDF_COLUMN] for key, alignment in alignments.items(keys)}
            self._transforms |= dict.fromkeys(keys, adapter.estimate_transform(projected, pdfs))

    def items(self, keys: Iterable[str]) -> Iterator[tuple[str, Float32Array]]:
        for key, frames in self._reader.items(keys):
            adapted = apply_affine_transform(self._project_frames(frames), self._transforms[key])
            yield key, np.hstack([adapted, frames[:, self._gmm_input_dim :]])

    def _project_frames(self, frames: Float32Array) -> Float32Array:
        gmm_input = np.ascontiguousarray(frames[:, : self._gmm_input_dim])
        return splice_and_project(gmm_input, self._projection)


def adapt_to_corpus(
    model: Gmm,
    training_set: TrainingSet,
    alignments: FrameSource,
    config: MapAdaptationConfig,
    thread_count: int = 1,
) -> Gmm:
    """Return `model` with MAP estimates of its means and weights.

    Both sets of Gaussians of a SAT model are adapted, each in its own feature space.
    """
    pdfs = training_set.read_alignment(alignments)[:, PDF_COLUMN].copy()
    frames_by_pdf = group_frames_by_pdf(pdfs, model.hmm.pdf_count)

    def adapt_gaussians(prior: Gaussians) -> Gaussians:
        return _estimate_map_gaussians(
            prior, training_set.frames, frames_by_pdf, config.prior_frames, thread_count
        )

    training_set.set_projection(model.projection)
    unadapted = None
    if model.unadapted is not None:
        unadapted = adapt_gaussians(model.unadapted)
        estimator = FmllrEstimator(model.gaussians, model.hmm.get_speech_pdf_mask())
        training_set.update_fmllr_transforms(estimator, pdfs)
    return replace(model, gaussians=adapt_gaussians(model.gaussians), unadapted=unadapted)


def _estimate_map_gaussians(
    prior: Gaussians,
    frames: Float32Array,
    frames_by_pdf: FramesByPdf,
    prior_frames: float,
    thread_count: int,
) -> Gaussians:
    """Run EM, in which each Gaussian of `prior` counts as `prior_frames` frames."""
    feature_dim = prior.mean.shape[1]
    mixture_sizes = np.bincount(prior.pdf)[prior.pdf]
    gaussians = prior
    for _ in range(_MAP_ITERATIONS):
        stats, _ = accumulate_stats(gaussians, frames, frames_by_pdf, thread_count)
        occupancy = stats[:, 0]
        sums = stats[:, 1 : 1 + feature_dim]
        mean = (sums + prior_frames * prior.mean) / (occupancy[:, None] + prior_frames)
        weight = occupancy + prior_frames * prior.weight * mixture_sizes
        weight /= np.bincount(prior.pdf, weight)[prior.pdf]
        gaussians = prior._replace(weight=weight, mean=mean)
    return gaussians
