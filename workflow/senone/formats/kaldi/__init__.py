"""Kaldi's archives, script files, matrices, labels and nnet3 examples. See docs/toolkits.md."""

from senone.formats.kaldi.labels import SparseLabels, encode_sparse, read_labels
from senone.formats.kaldi.matrices import encode_matrix, read_matrix
from senone.formats.kaldi.tables import KaldiFeatures, archive_writer, read_archive, read_script

__all__ = [
    "KaldiFeatures",
    "SparseLabels",
    "archive_writer",
    "encode_matrix",
    "encode_sparse",
    "read_archive",
    "read_labels",
    "read_matrix",
    "read_script",
]
