"""One interface to GMMs and networks, for forced alignment and decoding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from senone.decoding.emissions import PRECOMPUTED_SCORES, Mixtures
from senone.decoding.viterbi import FrameMatrix
from senone.formats import PathLike
from senone.formats.model_metadata import AcousticModelMetadata
from senone.gmm import Gmm
from senone.gmm.adaptation import PdfAligner, SpeakerAdapter
from senone.hmm.model import Hmm
from senone.utils.errors import InputError
from senone.utils.types import Float32Array, Int64Array

if TYPE_CHECKING:
    from senone.nnet.model import NeuralModel

FeaturesByUtterance = Mapping[str, Float32Array]


@dataclass(frozen=True)
class LazyFrameScores:
    """A score matrix that computes only the rows that are sliced, which bounds its memory."""

    compute_scores: Callable[[Float32Array], Float32Array]
    frames: FrameMatrix
    context_frames: int = 0  # The input frames on each side that a row depends on.
    subsampling: int = 1  # Input frames per row.

    def __len__(self) -> int:
        return -(-len(self.frames) // self.subsampling)

    def __getitem__(self, rows: slice) -> Float32Array:
        start, stop, _ = rows.indices(len(self))
        context_rows = -(-self.context_frames // self.subsampling)
        padded_start = max(start - context_rows, 0)
        first_frame = padded_start * self.subsampling
        stop_frame = stop * self.subsampling + self.context_frames
        scores = self.compute_scores(self.frames[first_frame:stop_frame])
        return scores[start - padded_start : stop - padded_start]


class AcousticModel:
    """A GMM, a network, or a network on a GMM's adapted features. Only a network imports torch."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self.metadata = AcousticModelMetadata.load(path)
        self.neural_model: NeuralModel | None = None
        self._gmm: Gmm | None
        self._hmm: Hmm | None
        if self.metadata.network is None:
            self._gmm = Gmm.load(path)
            self._hmm = self._gmm.hmm
        else:
            self.neural_model = _load_neural_model(path)
            self._gmm = self.neural_model.adaptation_gmm
            self._hmm = self.neural_model.hmm
        self._speaker_adapter = SpeakerAdapter(self._gmm) if self._gmm else None

    @property
    def hmm(self) -> Hmm:
        if self._hmm is None:
            raise InputError(
                f"{self._path}: this network classifies frames into your own labels and has no "
                "HMM, so it cannot decode or align. Specify another model."
            )
        return self._hmm

    @property
    def adaptation_hmm(self) -> Hmm:
        """The HMM of the passes that estimate a speaker's fMLLR transform."""
        return self._gmm.hmm if self._gmm else self.hmm

    @property
    def uses_fmllr(self) -> bool:
        """Whether `adapt_features` needs a search to estimate each speaker's transform."""
        return self._gmm is not None and self._gmm.unadapted is not None

    @property
    def uses_spliced_frames(self) -> bool:
        """Whether a frame's scores depend on its neighbours, other than through deltas."""
        return self._gmm is None or self._gmm.projection is not None

    def find_unseen_pdfs(self) -> Int64Array:
        """Return the pdfs for which a network had no training frames, and so has no score."""
        if self.neural_model is None:
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.neural_model.class_counts[: self.hmm.pdf_count] == 0)

    def get_static_features(self, frames: Float32Array) -> Float32Array:
        """Return the input without deltas, extra filterbank bins and any appended vector."""
        return frames[:, self.metadata.input_layout.static_columns]

    def adapt_features(
        self,
        features: FeaturesByUtterance,
        align_pdfs: PdfAligner,
        pass_count: int = 1,
        thread_count: int = 1,
    ) -> tuple[Mixtures, dict[str, Float32Array]]:
        """Apply the GMM's LDA and fMLLR transforms, if any, to one speaker's features.

        Return the GMM's mixtures that match the transformed features, and those features.
        Each fMLLR pass calls `align_pdfs` for every utterance.
        """
        if self._speaker_adapter is None:
            return PRECOMPUTED_SCORES, dict(features)
        layout = self.metadata.input_layout
        gmm_features = {
            utterance_id: np.ascontiguousarray(frames[:, layout.gmm_columns])
            for utterance_id, frames in features.items()
        }
        mixtures, adapted = self._speaker_adapter(
            gmm_features, align_pdfs, pass_count, thread_count
        )
        for utterance_id, frames in features.items():
            bypassed = frames[:, layout.bypass_columns]
            if bypassed.shape[1]:
                adapted[utterance_id] = np.hstack([adapted[utterance_id], bypassed])
        return mixtures, adapted

    def prepare_search_inputs(
        self,
        features: FeaturesByUtterance,
        align_pdfs: PdfAligner,
        pass_count: int = 1,
        thread_count: int = 1,
    ) -> tuple[Mixtures, Mapping[str, FrameMatrix]]:
        """Return the emission model and the matrices for the search of one speaker's utterances.

        For a GMM they are its mixtures and adapted features. For a network they are
        `PRECOMPUTED_SCORES` and its log-likelihoods. The arguments are those of `adapt_features`.
        """
        mixtures, adapted = self.adapt_features(features, align_pdfs, pass_count, thread_count)
        if self.neural_model is None:
            return mixtures, adapted
        log_likelihoods = {
            utterance_id: LazyFrameScores(
                self.neural_model.compute_log_likelihoods,
                frames,
                self.neural_model.context_frames,
                self.metadata.subsampling,
            )
            for utterance_id, frames in adapted.items()
        }
        return PRECOMPUTED_SCORES, log_likelihoods


def _load_neural_model(path: PathLike) -> "NeuralModel":
    from senone.nnet.model import NeuralModel  # This imports torch.

    return NeuralModel.load(path)
