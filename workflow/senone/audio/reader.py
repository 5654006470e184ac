"""Read audio files with libsndfile. Shorten needs sph2pipe or ffmpeg, and AAC needs ffmpeg."""

import io
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from senone.formats.binary import BinaryFile, ShellCommand
from senone.formats.files import AUDIO_EXTENSIONS, FFMPEG_EXTENSIONS, PathLike, walk_directory
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

_INT16_SCALE = 32768
# A file may be this much shorter than its header says, because an MP3's length is an estimate.
_MAX_MISSING_SECONDS = 0.5
# libsndfile reports a length near 2**63 if the header does not give one.
_UNKNOWN_LENGTH_THRESHOLD = 1 << 60
# No playlist format is listed, so an input file cannot make ffmpeg open other files or URLs.
_FFMPEG_FORMAT_WHITELIST = "nistsphere,mov,aac,matroska,mp3,flac"
_SPHERE_HEADER_BYTES = 1024
_ID3_HEADER_BYTES = 10
_MP3_PROBE_BYTES = 1 << 17


class AudioHeader(NamedTuple):
    sample_rate: int
    channel_count: int
    duration_seconds: float


class Waveform(NamedTuple):
    """Mono audio."""

    samples: Float32Array  # On the scale of 16-bit integers, as in Kaldi.
    sample_rate: float  # Speed perturbation can make it fractional.

    def resample_to(self, sample_rate: int) -> Float32Array:
        """Return the samples at `sample_rate`."""
        if sample_rate == self.sample_rate:
            return self.samples
        resampled: Float32Array = soxr.resample(self.samples, self.sample_rate, sample_rate)
        return resampled


class AudioReader(NamedTuple):
    """An open audio file, from `open_audio`."""

    path: PathLike
    file: soundfile.SoundFile

    @property
    def header(self) -> AudioHeader:
        sample_rate = self.file.samplerate
        return AudioHeader(sample_rate, self.file.channels, self.file.frames / sample_rate)

    def read_segment(
        self, start: float, end: float | None, channel: int | None, speed: float
    ) -> Waveform:
        """Return the audio from `start` to `end`, or to the end of the file if `end` is None.

        Both are in seconds after speed perturbation by the factor `speed`, and are clamped to the
        file's duration. If `channel` is None, the channels are averaged.
        """
        file = self.file
        sample_rate = file.samplerate * speed
        start_sample = min(round(start * sample_rate), file.frames)
        end_sample = file.frames if end is None else min(round(end * sample_rate), file.frames)
        sample_count = end_sample - start_sample
        if start_sample:
            file.seek(start_sample)
        if file.subtype == "PCM_16":  # The common case, which NumPy converts faster.
            samples = file.read(sample_count, "int16", always_2d=True).astype(np.float32)
        else:
            samples = file.read(sample_count, "float32", always_2d=True) * _INT16_SCALE
            if not np.isfinite(samples).all():
                raise InputError(f"{self.path}: some samples are NaN or infinite. Export it again.")
        if len(samples) < sample_count - _MAX_MISSING_SECONDS * sample_rate:
            readable_seconds = (start_sample + len(samples)) / sample_rate
            raise InputError(
                f"{self.path}: the file is truncated after {readable_seconds:g} s. "
                "Copy or regenerate it."
            )
        if channel is None and file.channels > 1:
            return Waveform(samples.mean(1), sample_rate)
        return Waveform(np.ascontiguousarray(samples[:, channel or 0]), sample_rate)


@contextmanager
def open_audio(path: PathLike) -> Iterator[AudioReader]:
    """Open an audio file, or a `ShellCommand`'s output. A decoding error raises `InputError`."""
    try:
        with _open_sound_file(path) as file:
            yield AudioReader(path, file)
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"{path}: cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Restore it, or convert it to WAV or FLAC."
        ) from None


def read_audio_header(path: PathLike) -> AudioHeader:
    """Return a recording's header. For a `.sph` file, this needs no shorten decoder."""
    is_sphere = not isinstance(path, ShellCommand) and os.fspath(path).lower().endswith(".sph")
    if is_sphere and os.path.isfile(path) and (header := _read_shorten_header(path)):
        return header
    with open_audio(path) as reader:
        return reader.header


def read_audio(
    path: PathLike,
    sample_rate: int,
    start: float = 0,
    end: float | None = None,
    channel: int | None = None,
    speed: float = 1,
) -> Float32Array:
    """Return a segment's samples at `sample_rate`. See `AudioReader.read_segment`."""
    with open_audio(path) as reader:
        return reader.read_segment(start, end, channel, speed).resample_to(sample_rate)


def list_audio_files(paths: Iterable[PathLike]) -> list[str]:
    """Return `paths`, with each directory replaced by the audio files below it, in sorted order."""
    audio_paths = []
    for path in paths:
        if os.path.isdir(path):
            matches = [
                os.path.join(path, *components, file_name)
                for components, file_names in walk_directory(path)
                for file_name in file_names
                if file_name.lower().endswith(AUDIO_EXTENSIONS)
            ]
        elif os.path.isfile(path):
            matches = [os.fspath(path)]
        else:
            matches = []
        if not matches:
            raise InputError(
                f"{os.path.abspath(path)}: expected an audio file, or a directory that contains "
                "one. Correct the path."
            )
        audio_paths += matches
    return audio_paths


def _open_sound_file(path: PathLike) -> soundfile.SoundFile:
    """Open `path` with libsndfile, through an external decoder if its format needs one."""
    if isinstance(path, ShellCommand):
        return _open_with_true_length(io.BytesIO(_decode_externally(path)))
    file_path = os.fspath(path)
    try:
        return _open_with_true_length(file_path)
    except TypeError:  # soundfile requires a sample rate for a `.raw` file.
        raise InputError(f"{path}: raw audio has no sample rate. Convert it to WAV.") from None
    except soundfile.LibsndfileError:
        if not os.path.isfile(path):
            raise InputError(f"{path}: there is no such file. Correct the path.") from None
        if file_path.lower().endswith(FFMPEG_EXTENSIONS) or _read_shorten_header(path):
            return _open_with_true_length(io.BytesIO(_decode_externally(file_path)))
        raise


def _open_with_true_length(source: str | io.BytesIO) -> soundfile.SoundFile:
    """Open `source`, even if it was written to a pipe, so that its length is missing or 0."""
    file = soundfile.SoundFile(source)
    if isinstance(source, str):
        has_unknown_length = file.frames > _UNKNOWN_LENGTH_THRESHOLD
        if has_unknown_length or (file.format == "MP3" and _is_untagged_vbr_mp3(source)):
            file.close()
            return _open_with_true_length(io.BytesIO(_decode_externally(source)))
    if file.frames or file.format not in ("WAV", "WAVEX"):
        return file
    file.close()
    data = Path(source).read_bytes() if isinstance(source, str) else source.getvalue()
    # Given the maximum size for the `data` chunk, libsndfile reads to the end of the file.
    patched_data = data.replace(b"data\0\0\0\0", b"data\xff\xff\xff\x7f", 1)
    return soundfile.SoundFile(io.BytesIO(patched_data))


@lru_cache(1)  # The segments of one recording are usually read consecutively.
def _decode_externally(path: str) -> bytes:
    """Return a `ShellCommand`'s output, or a file converted to WAV by sph2pipe or ffmpeg."""
    if isinstance(path, ShellCommand):
        return path.capture_output()
    absolute_path = os.path.abspath(path)
    is_shorten = _read_shorten_header(path) is not None
    if is_shorten and shutil.which("sph2pipe"):
        arguments = ["sph2pipe", "-f", "wav", "-p", absolute_path]
    elif shutil.which("ffmpeg"):
        arguments = ["ffmpeg", "-v", "error", "-format_whitelist", _FFMPEG_FORMAT_WHITELIST]
        arguments += ["-i", f"file:{absolute_path}", "-vn", "-f", "wav", "-"]
    else:
        programs = "sph2pipe or ffmpeg" if is_shorten else "ffmpeg"
        raise InputError(f"{path}: decoding this file needs {programs}. Install it on every node.")
    return ShellCommand(shlex.join(arguments)).capture_output()


def _read_shorten_header(path: PathLike) -> AudioHeader | None:
    """Return the header of a NIST SPHERE file with shorten compression, or None for other files."""
    with BinaryFile(path) as file:
        header_text = file.peek_bytes(_SPHERE_HEADER_BYTES)
    if not header_text.startswith(b"NIST_1A") or b"shorten" not in header_text:
        return None
    values = []
    for field_name in b"sample_rate", b"channel_count", b"sample_count":
        match = re.search(rb"\n%s -i 0*([1-9]\d*)" % field_name, header_text)
        if match is None:
            return None
        values.append(int(match[1]))
    sample_rate, channel_count, sample_count = values
    return AudioHeader(sample_rate, channel_count, sample_count / sample_rate)


def _is_untagged_vbr_mp3(path: str) -> bool:
    """Return whether an MP3 file has a variable bit rate, and no tag with its frame count.

    libsndfile would estimate the length of such a file from its first frame, and truncate it.
    """
    with BinaryFile(path) as file:
        id3_header = file.peek_bytes(_ID3_HEADER_BYTES)
        if id3_header.startswith(b"ID3"):
            # The last four bytes give the tag's size, big-endian, with 7 bits per byte.
            size_bytes = reversed(id3_header[6:])
            tag_size = sum(byte << (7 * index) for index, byte in enumerate(size_bytes))
            file.position = _ID3_HEADER_BYTES + tag_size
        data = file.peek_bytes(_MP3_PROBE_BYTES)
    first_frame = re.search(rb"\xff[\xe2-\xff].", data, re.DOTALL)
    if not first_frame or re.search(b"Xing|Info|VBRI", data[first_frame.start() :][:64]):
        return False
    # Frame headers share their first two bytes. The upper half of the third encodes the bit rate.
    third_bytes = re.findall(re.escape(first_frame[0][:2]) + b"(.)", data, re.DOTALL)
    bit_rate_codes = [byte[0] >> 4 for byte in third_bytes]
    # Audio data can match the pattern by chance, so a few differing codes are tolerated.
    return bit_rate_codes.count(bit_rate_codes[0]) < 0.9 * len(bit_rate_codes)
