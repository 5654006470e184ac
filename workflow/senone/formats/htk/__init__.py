"""Script, parameter and master label files of HTK and CNTK. See docs/toolkits.md."""

from senone.formats.htk.labels import read_frame_labels, read_state_list, read_word_labels
from senone.formats.htk.parameters import encode_parameters
from senone.formats.htk.scripts import HtkFeatures, read_script

__all__ = [
    "HtkFeatures",
    "encode_parameters",
    "read_frame_labels",
    "read_script",
    "read_state_list",
    "read_word_labels",
]
