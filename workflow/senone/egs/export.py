"""Encode minibatches as Kaldi's nnet3 examples."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from senone.config.export import ExportConfig
from senone.egs.archive import decode_sparse_labels
from senone.egs.loader import Batch
from senone.formats import PathLike
from senone.formats.kaldi import SparseLabels, archive_writer, encode_matrix, encode_sparse
from senone.formats.kaldi.matrices import Compression
from senone.formats.kaldi.nnet3 import encode_example

DEFAULT_EXPORT_BATCH_SIZE = 256  # Replaces `batch_size: auto`.


def nnet3_examples(
    batch: Batch,
    classes: Mapping[str, int],
    *,
    merged: bool = False,
    compression: Compression | None = None,
) -> Iterator[tuple[str, bytes]]:
    """Yield the key and the encoding of each example, or with `merged` of the whole minibatch.

    `classes` maps the name of each label stream to its class count. As in Kaldi, the output
    weights are multiplied into the labels.
    """
    arrays = {name: values.cpu().numpy() for name, values in batch.streams.items()}
    output_weights = batch.weights.cpu().numpy()

    def encode_examples(selection: slice) -> bytes:
        weights = output_weights[selection]
        streams = {}
        for name, values in arrays.items():
            rows = values[selection].reshape(-1, values.shape[2])
            if name in classes:
                labels = decode_sparse_labels(rows)
                labels = SparseLabels(labels.classes, labels.weights * weights.reshape(-1, 1))
                encoded = encode_sparse(labels, classes[name])
            else:
                encoded = encode_matrix(rows.astype(np.float32), compression)
            streams[name] = batch.times[name], encoded
        return encode_example(streams, len(weights))

    if merged:
        yield batch.name, encode_examples(slice(None))
        return
    for index, utterance_id in enumerate(batch.utterances):
        key = f"{utterance_id}-{batch.start_frames[index]}"
        yield key, encode_examples(slice(index, index + 1))


def write_nnet3_archive(
    path: PathLike, batches: Iterable[Batch], class_count: int, config: ExportConfig
) -> None:
    """Write `batches`, whose labels are the stream `output`, as a Kaldi archive of examples."""
    compression: Compression | None = "auto" if config.compress else None
    with archive_writer(path) as write_entry:
        for batch in batches:
            for key, example in nnet3_examples(
                batch, {"output": class_count}, merged=config.merge_egs, compression=compression
            ):
                write_entry(key, example)
