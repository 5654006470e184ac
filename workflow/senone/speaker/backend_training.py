"""Select the back end's training vectors, and estimate it from them."""

from collections.abc import Sequence

import numpy as np

from senone.config.speaker import BackendConfig
from senone.egs.speaker_archive import get_speed_perturbed_speakers, select_training_utterances
from senone.formats import FrameSource, PathLike
from senone.speaker.backend import ScoringBackend
from senone.utils.seeding import shuffle_keys

_MAX_TRAINING_VECTORS = 200_000


def train_backend(
    store: FrameSource,
    utterance_table_path: PathLike,
    copy_table_paths: Sequence[PathLike],
    config: BackendConfig,
) -> ScoringBackend:
    """Estimate a back end from a bounded random subset of the training speakers' vectors."""
    utterances, _ = select_training_utterances(utterance_table_path, store)
    speaker_by_key = {utterance.id: utterance.speaker for utterance in utterances}
    speaker_by_key |= get_speed_perturbed_speakers(utterance_table_path, copy_table_paths)
    keys = shuffle_keys(speaker_by_key, 0)[:_MAX_TRAINING_VECTORS]
    matrices = dict(store.items(keys))
    vectors = np.vstack([matrices[key] for key in keys])
    speakers = [speaker_by_key[key] for key in keys]
    return ScoringBackend.fit(vectors, speakers, config, store.metadata["embedding"])
