"""The names and input functions that several rule files share."""

import inspect
import re

from senone.corpus.utterance import SETS
from senone.experiment.dependencies import find_base_system, find_tree_owner
from senone.experiment.result_paths import fill_path

PATHS = PLAN.paths
SHARDS = PLAN.shards
TRAIN_TRANSCRIPTS = fill_path(PATHS.transcripts, set="train")
ALL_TRANSCRIPTS = expand(PATHS.transcripts, set=SETS)
AUDITED_SIGNAL_CHECKS = expand(PATHS.signal_checks, features=PLAN.checked_features, shard=SHARDS)


def cache_signature(function):
    """Snakemake inspects a function's signature several times per job, unless it is stored."""
    function.__signature__ = inspect.signature(function)
    return function


def match_any(names):
    """Return a regular expression that matches exactly `names`."""
    return "|".join(map(re.escape, names)) or "(?!)"


def match_systems_with_stage(stage):
    return match_any(PLAN.list_systems_with_stage(stage))


def expand_shards(template):
    return expand(template, shard=SHARDS, allow_missing=True)


wildcard_constraints:
    system=match_any(PLAN.systems),
    features=match_any(PLAN.feature_directories.values()),
    egs=match_any(PLAN.egs_directories.values()),
    set=match_any(SETS),
    shard=r"\d+",
    part=r"\d+|dev",  # A shard's training utterances, or all of dev.


def get_system_name(wildcards):
    """Return the job's system, or else the first one that uses its shared directory."""
    if directory := wildcards.get("egs") or wildcards.get("features"):
        return PLAN.find_directory_user(directory)
    return wildcards.get("system", "")


def get_system(wildcards):
    return PLAN.systems[get_system_name(wildcards)]


def bind_stage(method, stage):
    return cache_signature(
        lambda wildcards: method(stage, wildcards.get("set") or get_system_name(wildcards))
    )


def get_stage_params(stage):
    """Return the params function for the dict whose change reruns the stage."""
    return bind_stage(PLAN.get_stage_params, stage)


def get_stage_config(stage):
    """Return the params function for the typed config that the script reads.

    Snakemake records only params of built-in types, so this one never causes a rerun.
    """
    return bind_stage(PLAN.get_stage_config, stage)


def get_execution_config(wildcards):
    return PLAN.get_execution_config(wildcards.system)


def get_optional_model(name):
    return PLAN.get_model_path(name) if name else []


def list_feature_inputs(name, shards):
    directory = PLAN.feature_directories[name]
    return {
        "features": [
            fill_path(PATHS.feature_shard, features=directory, shard=shard) for shard in shards
        ],
        "speakers": fill_path(PATHS.cmvn_stats, features=directory),
    }


@cache_signature
def get_feature_inputs(wildcards):
    """Return the features of the job's shard, or else of all shards, and the CMVN statistics."""
    shard = wildcards.get("shard") or wildcards.get("part", "")
    return list_feature_inputs(get_system_name(wildcards), [shard] if shard.isdigit() else SHARDS)


@cache_signature
def get_part_transcripts(wildcards):
    return fill_path(PATHS.transcripts, set="dev" if wildcards.part == "dev" else "train")


@cache_signature
def get_training_alignments(wildcards):
    """Return the labels that a system trains on: those of the job's part, or of all of train."""
    system = get_system(wildcards)
    if system.trains_on_corpus_labels:
        return [PATHS.labels]
    if not system.aligner:
        return []
    parts = [wildcards.part] if wildcards.get("part") else SHARDS
    return [fill_path(PATHS.alignments, system=system.aligner, part=part) for part in parts]


def get_base_model(wildcards):
    """Return the model whose tree or feature transforms a network uses, if there is one."""
    name = get_system_name(wildcards)
    base_name = find_base_system(name, PLAN.systems)
    return [] if base_name == name else PLAN.get_model_path(base_name)


@cache_signature
def get_archive_model(wildcards):
    return get_base_model(wildcards) if get_system(wildcards).archives_need_model else []


def get_initial_model(wildcards):
    return get_optional_model(get_system(wildcards).initial_model_system)


def list_appended_vectors(name):
    if not PLAN.systems[name].appends_vectors:
        return []
    return [fill_path(PATHS.appended_vectors, system=name)]


@cache_signature
def get_appended_vectors(wildcards):
    return list_appended_vectors(wildcards.system)


def get_archives(template, parts):
    """Return an input function for a system's archives of `parts`, which may hold a wildcard."""

    @cache_signature
    def list_paths(wildcards):
        directory = PLAN.egs_directories[wildcards.system]
        filled_parts = [fill_path(part, **wildcards) for part in parts]
        return [fill_path(template, egs=directory, part=part, shard=part) for part in filled_parts]

    return list_paths


def get_shard_archive(template):
    """Return an input function for the one archive of the job's shard."""
    return lambda wildcards: get_archives(template, ["{shard}"])(wildcards)[0]


@cache_signature
def get_lexicon(wildcards):
    return PLAN.get_lexicon_path(get_system_name(wildcards))


@cache_signature
def get_decoding_graph(wildcards):
    return fill_path(PATHS.decoding_graph, system=find_tree_owner(wildcards.system, PLAN.systems))
