"""Detect a corpus's format from its file names."""

from pathlib import Path

from senone.config.corpus import CorpusFormat

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".gz")
_MAX_LIBRISPEECH_DEPTH = 4
_GLOB_PATTERNS: dict[CorpusFormat, list[str]] = {
    "kaldi": ["wav.scp", "*/wav.scp", "data/*/wav.scp"],
    "sphinx": ["etc/*.fileids"],
    "librispeech": ["*/" * depth + "*.trans.txt" for depth in range(_MAX_LIBRISPEECH_DEPTH + 1)],
    "manifest": ["train.[ct]sv", "*train*.json*"],
}


def detect_corpus_format(path: Path) -> CorpusFormat:
    """Return the first format whose files `path` has. The default is `folder`."""
    if not path.is_dir():
        return "manifest" if path.suffix.lower() in _MANIFEST_SUFFIXES else "folder"
    for corpus_format, patterns in _GLOB_PATTERNS.items():
        if any(any(path.glob(pattern)) for pattern in patterns):
            return corpus_format
    return "folder"
