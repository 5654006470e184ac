"""Interprets the common shell pipelines in Kaldi's `wav.scp` without executing them."""

import os
import re
import shlex
from typing import NamedTuple

# The accepted arguments of each program, with a tab after every word. Sample rate and encoding
# options are ignored, because the feature config determines the resampling.
_INPUT_FILE = r"(?P<file>[^-\t][^\t]*|-)\t"
_SOX_OPTIONS = r"(?:-[trbec]\t[\w.-]+\t|-[RqDG]\t|-V\d?\t)*"
_FFMPEG_OPTIONS = r"(?:-(?:v|loglevel|f|acodec|c:a|ar|ac)\t\w+\t|-(?:nostdin|hide_banner|vn|y)\t)*"
_ARGUMENT_PATTERNS = {
    "cat": _INPUT_FILE,
    "flac": rf"(?:-[cds]+\t|--(?:stdout|decode|silent|totally-silent)\t)+{_INPUT_FILE}",
    "sph2pipe": rf"(?:-f\t(?:wav|rif)\t|-p\t|-c\t(?P<channel>[12])\t)*{_INPUT_FILE}",
    "ffmpeg": rf"{_FFMPEG_OPTIONS}-i\t{_INPUT_FILE}{_FFMPEG_OPTIONS}(?:-|pipe:1?)\t",
    "sox": (
        rf"(?:-t\t(?:wav|flac|sph|mp3|ogg)\t|-[RqDG]\t|-V\d?\t)*{_INPUT_FILE}{_SOX_OPTIONS}-\t"
        r"(?:remix\t(?P<channel>[1-9]\d*)\t|speed\t(?P<speed>\d*\.?\d+)\t"
        r"|rate\t\d+k?\t|channels\t1\t)*"
    ),
}
_DOWNMIX_PATTERNS = {"sox": r"\t(-c|channels)\t1\t", "ffmpeg": r"\t-ac\t1\t"}


class Recording(NamedTuple):
    """An audio file, with the channel and the speed perturbation factor to apply to it."""

    path: str
    channel: int | None = 0  # Kaldi reads the first channel. None averages all of them.
    speed: float = 1.0


def parse_wav_scp_command(command: str) -> Recording | None:
    """Return the audio that a pipeline ending in `|` outputs, or None if it is not recognized."""
    stages = _split_pipeline(command)
    if stages is None:
        return None
    path = ""
    channel_selections: list[int | None] = []
    speed = 1.0
    for stage in stages:
        executable, _, arguments = stage.partition("\t")
        program = os.path.basename(executable)
        if program not in _ARGUMENT_PATTERNS:
            return None
        match = re.fullmatch(_ARGUMENT_PATTERNS[program], arguments)
        if not match or stage.count("\tspeed\t") > 1:
            return None
        # The first stage must read a file, and every later stage its standard input.
        if (match["file"] == "-") != bool(path):
            return None
        path = path or match["file"]
        options = match.groupdict()
        if options.get("channel"):
            channel_selections.append(int(options["channel"]) - 1)
        if program in _DOWNMIX_PATTERNS and re.search(_DOWNMIX_PATTERNS[program], stage):
            channel_selections.append(None)
        speed *= float(options.get("speed") or 1)
    if not path or not speed:
        return None
    # After the first selection, the audio has only one channel.
    return Recording(path, channel_selections[0] if channel_selections else 0, speed)


def _split_pipeline(command: str) -> list[str] | None:
    """Return each stage as tab-terminated words, or None if `command` needs a shell to expand."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        *stages, remainder = "".join(f"{word}\t" for word in lexer).split("|\t")
    except ValueError:  # An unclosed quote.
        return None
    unquoted_text = re.sub(r"'[^']*'", "", command)
    if remainder or re.search(r"[$`*?]", unquoted_text):
        return None
    return stages
