"""File formats: atomic writes, TSV tables, array files, frame stores and checkpoints.

The subpackages `kaldi` and `htk` read and write those toolkits' files. Every writer renames its
file into place only when it is complete, and senone's binary formats carry a version.
"""

from senone.formats.arrays import load_arrays, save_arrays
from senone.formats.files import (
    PathLike,
    open_atomic,
    read_json,
    read_lines,
    write_json,
    write_text,
)
from senone.formats.frame_source import FrameSource
from senone.formats.frame_store import FrameStore, open_frame_writer
from senone.formats.tsv import (
    open_tsv_writer,
    read_rejection_reasons,
    read_tsv,
    write_rejection_reasons,
    write_tsv,
)

__all__ = [
    "FrameSource",
    "FrameStore",
    "PathLike",
    "load_arrays",
    "open_atomic",
    "open_frame_writer",
    "open_tsv_writer",
    "read_json",
    "read_lines",
    "read_rejection_reasons",
    "read_tsv",
    "save_arrays",
    "write_json",
    "write_rejection_reasons",
    "write_text",
    "write_tsv",
]
