"""Write one shard of the corpus as an egs archive."""

from collections.abc import Iterable, Sequence

from senone.config.egs import ArchiveConfig
from senone.corpus.sharding import read_speaker_groups
from senone.corpus.utterance import stream_utterances
from senone.egs.archive import get_label_dtype
from senone.features import CmvnStats, FeatureReader
from senone.formats import FrameSource, FrameStore, PathLike, open_frame_writer
from senone.formats.feature_metadata import FeatureTransform
from senone.formats.frame_source import KeyedMatrices
from senone.gmm.adaptation import AdaptedFeatures
from senone.gmm.model import Gmm
from senone.graphs.numerator import TABLE_COLUMN_COUNT
from senone.hmm.alignment_store import AlignmentStore
from senone.hmm.model import Hmm
from senone.utils.seeding import shuffle_keys

ArchiveFeatures = FeatureReader | AdaptedFeatures

_READ_BUFFER_UTTERANCES = 64


def open_archive_features(
    config: ArchiveConfig,
    *,
    feature_paths: Sequence[PathLike],
    cmvn_stats_path: PathLike,
    utterance_table_path: PathLike,
    gmm_path: PathLike,
    alignment_paths: Sequence[PathLike],
) -> ArchiveFeatures:
    """Open the features that an archive stores: with CMVN but no deltas, or else after fMLLR.

    `gmm_path` and `alignment_paths` are read only with `config.use_adapted_features`.
    """
    if config.use_adapted_features:
        gmm = Gmm.load(gmm_path)
        alignments = AlignmentStore(alignment_paths, gmm.hmm.phones, gmm.hmm.tree)
        reader = FeatureReader.for_model(feature_paths, cmvn_stats_path, gmm.feature_metadata)
        speaker_groups = read_speaker_groups(utterance_table_path, alignments)
        return AdaptedFeatures(reader, gmm, speaker_groups, alignments)

    global_mean = None
    if config.cmvn == "online":
        utterances = stream_utterances(utterance_table_path)
        train_speakers = (utterance.speaker for utterance in utterances if utterance.set == "train")
        global_mean = CmvnStats.load(cmvn_stats_path).compute_global_mean(train_speakers)
    transform = FeatureTransform(cmvn=config.cmvn, global_mean=global_mean)
    return FeatureReader(feature_paths, cmvn_stats_path, transform)


def open_archive_labels(
    label_paths: Sequence[PathLike],
    gmm_path: PathLike | None,
    utterance_table_path: PathLike,
    set_name: str,
) -> tuple[FrameSource, Iterable[str]]:
    """Return the frame labels, and the ids of the utterances of `set_name`.

    With `gmm_path`, alignments are converted to the pdfs of that model's tree.
    """
    store = FrameStore(*label_paths)
    if "phones" not in store.metadata:  # The user's labels, whose one store covers all sets.
        utterances = stream_utterances(utterance_table_path)
        return store, [utterance.id for utterance in utterances if utterance.set == set_name]
    if gmm_path:
        hmm = Hmm.load(gmm_path)
        return AlignmentStore(label_paths, hmm.phones, hmm.tree), store
    return store, store


def write_archive(
    frames_path: PathLike,
    labels_path: PathLike,
    features: ArchiveFeatures,
    labels: FrameSource,
    utterance_ids: Iterable[str],
    seed: int,
) -> None:
    """Write those of `utterance_ids` that have both features and labels, in shuffled order."""
    labelled_ids = (utterance_id for utterance_id in utterance_ids if utterance_id in labels)
    ordered_ids = _write_frames(frames_path, features, labelled_ids, seed)
    column_count = labels.metadata.get("soft", 1)
    dtype = get_label_dtype(labels.metadata)
    with open_frame_writer(labels_path, column_count, dtype, **labels.metadata) as write_matrix:
        for utterance_id, matrix in _read_in_order(labels, ordered_ids):
            write_matrix(utterance_id, matrix[:, -column_count:])  # Drops an alignment's states.


def write_graph_archive(
    frames_path: PathLike,
    graphs_path: PathLike,
    features: ArchiveFeatures,
    numerator_tables: KeyedMatrices,
    seed: int,
) -> None:
    """Write the numerator graphs, and the frames of their utterances in shuffled order."""
    utterance_ids = []
    with open_frame_writer(graphs_path, TABLE_COLUMN_COUNT, graphs=True) as write_matrix:
        for utterance_id, table in numerator_tables:
            write_matrix(utterance_id, table)
            utterance_ids.append(utterance_id)
    _write_frames(frames_path, features, utterance_ids, seed)


def _write_frames(
    path: PathLike, features: ArchiveFeatures, utterance_ids: Iterable[str], seed: int
) -> list[str]:
    """Write those of `utterance_ids` that have features, and return them in the written order."""
    ordered_ids = shuffle_keys((key for key in utterance_ids if key in features.store), seed)
    with open_frame_writer(
        path, features.feature_dim, "compressed", features=features.metadata.to_header(), seed=seed
    ) as write_matrix:
        for utterance_id, frames in _read_in_order(features, ordered_ids):
            write_matrix(utterance_id, frames)
    return ordered_ids


def _read_in_order(source: FrameSource | ArchiveFeatures, keys: Sequence[str]) -> KeyedMatrices:
    """Yield matrices in the order of `keys`, although `source.items` uses the storage order."""
    for start in range(0, len(keys), _READ_BUFFER_UTTERANCES):
        buffered_keys = keys[start : start + _READ_BUFFER_UTTERANCES]
        matrices = dict(source.items(buffered_keys))
        for key in buffered_keys:
            yield key, matrices[key]
