"""Export embeddings for Kaldi or NumPy."""

from collections.abc import Sequence
from pathlib import Path

from senone.corpus.export import write_kaldi_embeddings, write_numpy_embeddings
from senone.corpus.utterance import Utterance
from senone.formats import FrameSource


def export_embeddings(
    output_directory: Path, store: FrameSource, utterances: Sequence[Utterance], export_name: str
) -> None:
    """Write each set's embeddings, without supervectors, under the set's name.

    `export_name` is `kaldi_embeddings` or `numpy_embeddings`.
    """
    embedding_dim = store.metadata["embedding"]
    for set_name in {utterance.set for utterance in utterances}:
        speaker_by_utterance = {
            utterance.id: utterance.speaker
            for utterance in utterances
            if utterance.set == set_name and utterance.id in store
        }
        embeddings = {
            utterance_id: matrix[0, :embedding_dim]
            for utterance_id, matrix in store.items(speaker_by_utterance)
        }
        if export_name == "kaldi_embeddings":
            write_kaldi_embeddings(output_directory / set_name, embeddings, speaker_by_utterance)
        else:
            write_numpy_embeddings(output_directory / set_name, embeddings, speaker_by_utterance)
