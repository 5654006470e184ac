"""HTK parameter files: a 12-byte header followed by feature frames."""

import logging
import struct
from typing import NamedTuple

import numpy as np

from senone.formats.binary import BinaryFile
from senone.utils.errors import InputError
from senone.utils.types import Array, Float32Array

log = logging.getLogger(__name__)

TICKS_PER_SECOND = 10_000_000  # HTK's unit of time is 100 ns.

# A parameter kind has its base kind in the lowest 6 bits, and then one bit for each qualifier.
_BASE_KIND_MASK = 0x3F
_BASE_KINDS = (
    "WAVEFORM",
    "LPC",
    "LPREFC",
    "LPCEPSTRA",
    "LPDELCEP",
    "IREFC",
    "MFCC",
    "FBANK",
    "MELSPEC",
    "USER",
    "DISCRETE",
    "PLP",
)
_USER_KIND = _BASE_KINDS.index("USER")
_INTEGER_BASE_KINDS = ("WAVEFORM", "IREFC", "DISCRETE")
_QUALIFIER_FLAGS = {letter: 0x40 << index for index, letter in enumerate("ENDACZK0VT")}
_COMPRESSED_FLAG = _QUALIFIER_FLAGS["C"]
_CHECKSUM_FLAG = _QUALIFIER_FLAGS["K"]

_HEADER_FORMAT = "IIHH"
_HEADER_BYTES = 12
_CHECKSUM_BYTES = 2
_CHECKSUM_MODULUS = 36897
_MAX_FRAME_BYTES = 0xFFFF
_MAX_INT16 = 32767
# The header of a compressed file counts its scale and offset vectors as this many frames.
_QUANTIZER_FRAME_COUNT = 4


class ParameterHeader(NamedTuple):
    byte_order: str  # `<` or `>`, as in `struct`.
    stored_frame_count: int  # Includes `_QUANTIZER_FRAME_COUNT` in a compressed file.
    frame_shift_ticks: int
    frame_bytes: int
    kind_code: int

    @property
    def is_compressed(self) -> bool:
        return bool(self.kind_code & _COMPRESSED_FLAG)

    @property
    def has_checksum(self) -> bool:
        return bool(self.kind_code & _CHECKSUM_FLAG)

    @property
    def frame_count(self) -> int:
        if self.is_compressed:
            return self.stored_frame_count - _QUANTIZER_FRAME_COUNT
        return self.stored_frame_count

    @property
    def value_bytes(self) -> int:
        return 2 if self.is_compressed else 4

    @property
    def feature_dim(self) -> int:
        return self.frame_bytes // self.value_bytes

    @property
    def file_bytes(self) -> int:
        """The file size that this header implies."""
        checksum_bytes = _CHECKSUM_BYTES if self.has_checksum else 0
        return _HEADER_BYTES + self.stored_frame_count * self.frame_bytes + checksum_bytes

    @property
    def kind_name(self) -> str:
        """The parameter kind, such as MFCC_D_A_0, without the storage qualifiers _C and _K."""
        base_index = self.kind_code & _BASE_KIND_MASK
        base_kind = _BASE_KINDS[base_index] if base_index < len(_BASE_KINDS) else "ANON"
        flags = self.kind_code & ~(_COMPRESSED_FLAG | _CHECKSUM_FLAG)
        qualifiers = [letter for letter, flag in _QUALIFIER_FLAGS.items() if flags & flag]
        return "_".join([base_kind, *qualifiers])


def read_parameter_header(file: BinaryFile) -> ParameterHeader:
    """Read and validate the header at the start of `file`.

    The byte order is the one that matches the file's size. If both or neither match, it is the one
    with the shorter frame shift.
    """
    file.position = 0
    data = file.read_bytes(_HEADER_BYTES)
    candidates = [
        ParameterHeader(byte_order, *struct.unpack(byte_order + _HEADER_FORMAT, data))
        for byte_order in "><"
    ]
    header = min(
        candidates,
        key=lambda candidate: (candidate.file_bytes != file.size, candidate.frame_shift_ticks),
    )
    if header.file_bytes != file.size:
        raise file.make_error(
            "the file is truncated, or is not an HTK parameter file: its header implies "
            f"{header.file_bytes} bytes, but it has {file.size}. Copy or regenerate it."
        )
    kind_name = header.kind_name
    if kind_name.startswith(_INTEGER_BASE_KINDS) or "_V" in kind_name:
        raise file.make_error(f"{kind_name} files hold integers. Compute features with HCopy.")
    if (
        header.frame_bytes % header.value_bytes != 0
        or header.feature_dim == 0
        or header.frame_shift_ticks == 0
        or header.frame_count < 0
    ):
        raise file.make_error(
            f"invalid HTK header: {header.frame_count} frames of {header.frame_bytes} bytes, with "
            f"a sample period of {header.frame_shift_ticks}. Regenerate the file."
        )
    return header


def read_frames(file: BinaryFile, first_frame: int, frame_count: int) -> Float32Array:
    """Return `frame_count` frames from `first_frame` on, as [frames, feature_dim].

    The checksum is verified only if all frames are read, and a mismatch is logged as a warning.
    """
    header = read_parameter_header(file)
    byte_order = header.byte_order
    feature_dim = header.feature_dim
    if header.has_checksum and frame_count == header.frame_count:
        words = np.frombuffer(file.peek_bytes(file.size), f"{byte_order}u2")
        if _compute_checksum(words[:-1].astype(">u2").tobytes()) != words[-1]:
            log.warning("%s: the checksum does not match. The file may be corrupt.", file.path)

    def read_values(dtype: str) -> Float32Array:
        file.position += first_frame * header.frame_bytes
        values = file.read_array(byte_order + dtype, frame_count * feature_dim)
        return values.reshape(frame_count, feature_dim).astype(np.float32)

    if not header.is_compressed:
        return read_values("f4")
    scale, offset = file.read_array(f"{byte_order}f4", 2 * feature_dim).reshape(2, -1)
    return np.asarray((read_values("i2") + offset) / scale, np.float32)


def encode_parameters(
    frames: Array,
    period: float = 0.01,
    kind: int = _USER_KIND,
    *,
    compress: bool = False,
    checksum: bool = False,
) -> bytes:
    """Return the content of a big-endian parameter file for [frames, feature_dim] `frames`.

    `period` is the frame shift in seconds, and `kind` is HTK's code of the parameter kind.
    """
    is_compressed = compress and len(frames) > 0
    feature_dim = frames.shape[1]
    frame_bytes = feature_dim * (2 if is_compressed else 4)
    if frame_bytes > _MAX_FRAME_BYTES:
        raise InputError(
            f"A frame of {feature_dim} values takes {frame_bytes} bytes, but an HTK file allows "
            f"at most {_MAX_FRAME_BYTES}. Export in Kaldi's format."
        )
    kind_code = kind
    if is_compressed:
        kind_code |= _COMPRESSED_FLAG
        body = _compress_frames(frames)
    else:
        body = frames.astype(">f4").tobytes()
    trailer = b""
    if checksum:
        kind_code |= _CHECKSUM_FLAG
        trailer = _compute_checksum(body).to_bytes(_CHECKSUM_BYTES, "big")
    stored_frame_count = len(body) // frame_bytes
    frame_shift_ticks = round(period * TICKS_PER_SECOND)
    header = struct.pack(
        f">{_HEADER_FORMAT}", stored_frame_count, frame_shift_ticks, frame_bytes, kind_code
    )
    return header + body + trailer


def _compress_frames(frames: Array) -> bytes:
    """Return each column's scale and offset, followed by the frames quantized to 16 bits."""
    minimum = frames.min(0).astype(float)
    maximum = frames.max(0).astype(float)
    value_range = maximum - minimum
    is_scalable = value_range > 1e-30  # The scale of a smaller range would overflow a float32.
    scale = np.divide(2 * _MAX_INT16, value_range, np.ones_like(minimum), where=is_scalable)
    scale = scale.astype(np.float32)
    offset = (scale * (maximum + minimum) / 2).astype(np.float32)
    codes = np.rint(frames * scale.astype(float) - offset).clip(-_MAX_INT16, _MAX_INT16)
    return np.array([scale, offset], ">f4").tobytes() + bytes(codes.astype(">i2").tobytes())


def _compute_checksum(big_endian_words: bytes) -> int:
    return int.from_bytes(big_endian_words, "big") % _CHECKSUM_MODULUS
