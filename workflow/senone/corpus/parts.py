"""The paths that a corpus config names, and the settings that follow from their files."""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from senone.config.corpus import CorpusConfig, CorpusSourceConfig
from senone.corpus.readers.htk import list_files_in_script_directory
from senone.corpus.readers.kaldi import find_data_directories
from senone.utils.errors import InputError


class CorpusPart(NamedTuple):
    """One path of the corpus, which one call of a reader covers."""

    format: str
    path: Path
    set_name: str = ""  # The set of all its utterances. If empty, the reader decides.
    id_prefix: str = ""  # Prepended to its utterance, speaker and recording ids.

    @property
    def directory(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent


def list_corpus_parts(config: CorpusConfig) -> list[CorpusPart]:
    """Return the parts of the main corpus, then those of `corpus.also`. All must exist."""
    parts = _list_source_parts(config, "corpus", name="")
    for index, source in enumerate(config.additional_corpora):
        parts += _list_source_parts(source, f"corpus.also.{index}", source.name)
    return parts


def _list_source_parts(
    source: CorpusSourceConfig, section: str, name: str | None
) -> list[CorpusPart]:
    """Return the parts of one corpus. A `name` of None defaults to the first path's stem."""
    paths = [("", source.path)] if source.path else []
    for set_name, set_paths in source.get_paths_by_set().items():
        paths += [(set_name, path) for path in set_paths]
    if not paths:
        raise InputError(
            f"{section}.path: missing; add it, or set {section}.train and {section}.test."
        )
    if name is None:
        name = Path(paths[0][1]).stem
    id_prefix = f"{name}-" if name else ""
    parts = []
    for set_name, unexpanded_path in paths:
        path = Path(os.path.expanduser(unexpanded_path))
        if not path.exists():
            raise InputError(
                f"{section}.{set_name or 'path'}: {os.path.abspath(path)} does not exist. "
                "Correct the path."
            )
        parts.append(CorpusPart(source.format, path, set_name, id_prefix))
    return parts


def get_audio_directory(config: CorpusSourceConfig) -> Path:
    """Return the directory to which the corpus table's audio paths are relative."""
    return _list_source_parts(config, "corpus", name="")[0].directory


def list_kaldi_directories(config: CorpusConfig) -> list[Path]:
    """Return the Kaldi data directories of all parts of the corpus."""
    return [
        directory
        for part in list_corpus_parts(config)
        if part.format == "kaldi"
        for _, directory in find_data_directories(part.path)
    ]


def expand_file_patterns(key: str, patterns: Iterable[str]) -> list[str]:
    """Expand the glob `patterns` of the config key `key`. `ali.2.gz` precedes `ali.10.gz`."""
    paths = []
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if os.path.isfile(pattern) else glob.glob(pattern)
        if not matches:
            raise InputError(f"{key}: there is no file {pattern}. Correct the path.")
        paths += sorted(matches, key=lambda path: (len(path), path))
    return paths


def resolve_corpus_config(config: CorpusConfig) -> CorpusConfig:
    """Return `config` with globs expanded, and `source` and HTK's default files resolved."""
    parts = list_corpus_parts(config)
    config = replace(
        config,
        label_paths=tuple(expand_file_patterns("corpus.labels", config.label_paths)),
        transcript_paths=tuple(expand_file_patterns("corpus.text", config.transcript_paths)),
    )
    if config.format == "htk":
        config = _resolve_htk_files(config, parts)
    else:
        _reject_htk_settings(config)
    return replace(config, source=_resolve_source(config, parts))


def _resolve_htk_files(config: CorpusConfig, parts: Sequence[CorpusPart]) -> CorpusConfig:
    """Default the labels and the state list to the files in the script files' directory."""
    if not config.label_paths and not config.transcript_paths:
        mlf_paths = (
            path
            for part in parts
            for path in list_files_in_script_directory(part.path, ".mlf", ".mlf.gz")
        )
        config = replace(config, label_paths=tuple(dict.fromkeys(mlf_paths)))
    state_lists = list_files_in_script_directory(
        parts[0].path, "state.list", "states.list", "statelist"
    )
    if not config.state_list_path and len(state_lists) == 1:
        config = replace(config, state_list_path=state_lists[0])
    return config


def _reject_htk_settings(config: CorpusConfig) -> None:
    htk_settings = {
        "states": config.state_list_path,
        "text": config.transcript_paths,
        "speakers": config.speaker_map_path,
        "prefix": config.path_prefix,
    }
    for key, value in htk_settings.items():
        if value:
            raise InputError(
                f"corpus.{key}: only the format htk takes it, but corpus.format is "
                f"{config.format}. Remove it."
            )


def _resolve_source(
    config: CorpusConfig, parts: Sequence[CorpusPart]
) -> Literal["audio", "features"]:
    """Decide whether to read audio or precomputed features."""
    formats = {part.format for part in parts}
    if "htk" in formats and len(formats) > 1:
        raise InputError(
            "corpus.also: HTK features cannot be pooled with a corpus of another format. "
            "Remove one of them."
        )
    if formats == {"kaldi"}:
        if config.source != "auto":
            return config.source
        directories = list_kaldi_directories(config)
        has_audio = all((directory / "wav.scp").exists() for directory in directories)
        has_features = all((directory / "feats.scp").exists() for directory in directories)
        # Labels were computed from the precomputed features, so they match those frames.
        return "features" if has_features and (config.label_paths or not has_audio) else "audio"
    source: Literal["audio", "features"] = "features" if formats == {"htk"} else "audio"
    if config.source not in ("auto", source):
        raise InputError(
            f"corpus.source: this format has only {source}, not {config.source}. Remove the key."
        )
    return source
