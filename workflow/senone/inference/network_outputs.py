"""A network's frame-level outputs on stored features, for exports and frame accuracy."""

from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING

from senone.corpus.utterance import stream_utterances
from senone.features import FeatureReader
from senone.formats import PathLike
from senone.inference.recognizer import Recognizer
from senone.utils.types import Float32Array

if TYPE_CHECKING:
    from senone.nnet.model import NeuralModel


def iter_network_outputs(
    recognizer: Recognizer,
    output_name: str,
    reader: FeatureReader,
    utterance_table_path: PathLike,
    sets: Container[str],
) -> Iterator[tuple[str, Float32Array]]:
    """Yield the `posteriors`, `likelihoods`, `bottleneck` or `logits` of the utterances in `sets`.

    An adapted network gets the same fMLLR features as in decoding, also on the training set.
    """
    neural_model = recognizer.acoustic_model.neural_model
    network_metadata = recognizer.metadata.network
    if neural_model is None or network_metadata is None:
        raise ValueError(f"{output_name} are outputs of a network, but the model is a GMM")
    compute_output = _get_output_function(neural_model, output_name)
    if network_metadata.is_adapted:
        for features in reader.iter_speaker_groups(utterance_table_path, sets=sets):
            _, adapted_features = recognizer.adapt_features(features)
            for utterance_id, frames in adapted_features.items():
                yield utterance_id, compute_output(frames)
    else:
        utterances = stream_utterances(utterance_table_path)
        utterance_ids = (utterance.id for utterance in utterances if utterance.set in sets)
        for utterance_id, frames in reader.items(utterance_ids):
            yield utterance_id, compute_output(frames)


def _get_output_function(
    model: "NeuralModel", output_name: str
) -> Callable[[Float32Array], Float32Array]:
    def compute_first_block_logits(frames: Float32Array) -> Float32Array:
        return model.compute_logits(frames)[:, : model.blocks[0].output_dim].numpy()

    functions = {
        "posteriors": model.compute_posteriors,
        "likelihoods": model.compute_log_likelihoods,
        "bottleneck": model.compute_bottleneck,
        "logits": compute_first_block_logits,
    }
    return functions[output_name]
