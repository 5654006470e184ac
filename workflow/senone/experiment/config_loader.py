"""Turn the settings that a user wrote into a typed config with every default resolved."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from senone.config.corpus import CorpusConfig
from senone.config.experiment import ExperimentConfig
from senone.corpus.parts import resolve_corpus_config
from senone.experiment.dependencies import sort_by_dependencies
from senone.experiment.result_paths import RESERVED_NAMES
from senone.experiment.sweeps import check_directory_name, expand_sweeps
from senone.experiment.system_kinds import SYSTEM_KINDS
from senone.experiment.systems.base import ResolutionContext, System, expand_home, prefix_errors
from senone.experiment.validation import (
    format_value,
    list_writable_settings,
    validate_settings,
)
from senone.utils.errors import InputError
from senone.utils.suggestions import suggest_choice

DEFAULT_SYSTEMS = {
    "mono": {"kind": "mono"},
    "tri": {"kind": "tri", "align_with": "mono"},
    "dnn": {"kind": "frame", "align_with": "tri"},
}
_DEFAULT_SYSTEMS_WITH_LABELS = {"dnn": {"kind": "frame"}}
_SHARED_KEYS = ("seed", "device", "features")  # The top-level defaults for every system.


class ResolvedConfig(NamedTuple):
    experiment: ExperimentConfig
    systems: dict[str, System]  # In the order of the config file.


def resolve_config(settings: Mapping[str, Any]) -> ResolvedConfig:
    """Validate a config file's settings, expand its sweeps and resolve its defaults."""
    top_level = {key: value for key, value in settings.items() if key != "systems"}
    top_level = _validate_top_level(top_level)
    experiment = _resolve_experiment(top_level)
    has_labels = bool(experiment.corpus.label_paths)
    default_systems = _DEFAULT_SYSTEMS_WITH_LABELS if has_labels else DEFAULT_SYSTEMS
    shared_settings = {key: top_level[key] for key in _SHARED_KEYS if key in top_level}
    systems = _resolve_systems(
        settings.get("systems", default_systems), shared_settings, experiment.corpus
    )
    is_training = any(system.is_trained for system in systems.values())
    corpus = replace(experiment.corpus, requires_all_sets=is_training)
    return ResolvedConfig(replace(experiment, corpus=corpus), systems)


def _validate_top_level(settings: dict[str, Any]) -> dict[str, Any]:
    keys = ["systems", *(item.key for item in list_writable_settings(ExperimentConfig))]
    for key in settings.keys() - keys:  # `ExperimentConfig` cannot suggest `systems`.
        if "'systems'" in (suggestion := suggest_choice(key, keys)):
            raise InputError(f"{key}: unknown key. {suggestion}")
    settings = validate_settings(ExperimentConfig, settings)
    check_directory_name(settings["name"], "name")
    return settings


def _resolve_experiment(settings: Mapping[str, Any]) -> ExperimentConfig:
    experiment = ExperimentConfig.from_dict(settings)
    if experiment.lm_path and experiment.lm_text_paths:
        raise InputError(
            "lm_text: only an estimated language model takes more text. Remove `lm_text` or `lm`."
        )
    corpus = replace(
        experiment.corpus,
        state_list_path=expand_home(experiment.corpus.state_list_path),
        speaker_map_path=expand_home(experiment.corpus.speaker_map_path),
        utterance_list_path=expand_home(experiment.corpus.utterance_list_path),
        path_prefix=expand_home(experiment.corpus.path_prefix),
    )
    return replace(
        experiment,
        corpus=resolve_corpus_config(corpus),
        features=None,
        lexicon_path=expand_home(experiment.lexicon_path),
        lm_path=expand_home(experiment.lm_path),
        lm_text_paths=tuple(map(os.path.expanduser, experiment.lm_text_paths)),
    )


def _resolve_systems(
    section: object, shared_settings: Mapping[str, Any], corpus: CorpusConfig
) -> dict[str, System]:
    written_settings: dict[str, dict[str, Any]] = {}
    systems: dict[str, System] = {}  # Each has only its written settings until it is resolved.
    sweep_groups: dict[str, list[str]] = {}
    used_names = set(RESERVED_NAMES)  # In lower case, because some file systems ignore case.
    for written_name, name, settings in expand_sweeps(section):
        if name.lower() in used_names:
            raise InputError(
                f"systems.{name}: this name is reserved, or another system has it. Rename it."
            )
        used_names.add(name.lower())
        system_class = _find_system_class(name, settings)
        written_settings[name] = validate_settings(system_class, settings, f"systems.{name}")
        systems[name] = system_class.from_dict(written_settings[name])
        sweep_groups.setdefault(written_name, []).append(name)

    unused_settings = {}
    for name in sort_by_dependencies(systems):
        context = ResolutionContext(name, written_settings[name], shared_settings, corpus, systems)
        with prefix_errors(name):
            systems[name] = systems[name].resolve_settings(context)
        unused_settings[name] = systems[name].find_unused_settings(context)

    # In a sweep, a setting needs an effect on only one of the variants.
    for first_name, *other_names in sweep_groups.values():
        for key, message in unused_settings[first_name].items():
            if all(key in unused_settings[name] for name in other_names):
                raise InputError(f"systems.{first_name}.{key}: {message}")
    return systems


def _find_system_class(name: str, settings: Mapping[str, Any]) -> type[System]:
    if "kind" not in settings:
        raise InputError(
            f"systems.{name}.kind: missing; add it. Choose from: {', '.join(SYSTEM_KINDS)}."
        )
    kind = str(settings["kind"]).lower()
    if kind not in SYSTEM_KINDS:
        raise InputError(
            f"systems.{name}.kind: unknown value {format_value(settings['kind'])}. "
            f"{suggest_choice(kind, SYSTEM_KINDS)}"
        )
    return SYSTEM_KINDS[kind]
