"""Stage versions and params, and the configs of the stages that belong to no system."""

import json
from collections.abc import Mapping
from typing import Any

from senone.config.base import Config
from senone.config.experiment import ExperimentConfig
from senone.config.stages import (
    AuditStageConfig,
    HeadersStageConfig,
    LabelsStageConfig,
    LanguageModelStageConfig,
    LexiconStageConfig,
    ReportStageConfig,
    SpeakerStatsStageConfig,
)

# Raise a stage's version when a change to the code changes its results. Experiments then rerun it,
# and what depends on it. A stage that is not listed has version 1.
VERSIONS = {
    "align": 2,
    "audit": 2,
    "decode": 2,
    "egs": 2,
    "features": 2,
    "graph": 2,
    "labels": 2,
    "language_model": 2,
    "score": 2,
    "train_embedder": 2,
    "train_gmm": 2,
    "train_network": 4,
    "write_times": 2,
}


def create_stage_params(stage: str, config: Config) -> dict[str, Any]:
    """Return the dict whose change makes Snakemake rerun `stage`."""
    params = config.to_params() | {"version": VERSIONS.get(stage, 1)}
    # Snakemake compares params as text, so the order of keys must not vary.
    return dict(json.loads(json.dumps(params, sort_keys=True)))


def create_corpus_stage_configs(
    experiment: ExperimentConfig,
    fingerprints: Mapping[str, str],
    listing_directory: str,
    has_speaker_system: bool,
) -> dict[str, Config]:
    """Return the config of each stage that runs once per experiment, by stage."""
    corpus = experiment.corpus
    return {
        "headers": HeadersStageConfig(
            corpus=corpus,
            listing_directory=listing_directory,
            audio_fingerprint=fingerprints["audio"],
        ),
        "labels": LabelsStageConfig.from_config(
            corpus,
            label_fingerprint=fingerprints["labels"],
            state_list_fingerprint=fingerprints["states"],
        ),
        "lexicon": LexiconStageConfig(
            lexicon_path=experiment.lexicon_path, lexicon_fingerprint=fingerprints["lexicon"]
        ),
        "language_model": LanguageModelStageConfig(
            listing_directory=listing_directory,
            lm_path=experiment.lm_path,
            text_paths=experiment.lm_text_paths,
            has_user_lexicon=bool(experiment.lexicon_path),
            order=experiment.lm_order,
            vocabulary=experiment.lm_vocabulary,
            lm_fingerprint=fingerprints["lm"] if experiment.lm_path else None,
            text_fingerprint=fingerprints["lm_text"] if experiment.lm_text_paths else None,
        ),
        "speakers": SpeakerStatsStageConfig(
            listing_directory=listing_directory, max_rejected_fraction=corpus.max_rejected_fraction
        ),
        "audit": AuditStageConfig(
            listing_directory=listing_directory,
            has_speaker_system=has_speaker_system,
            max_rejected_fraction=corpus.max_rejected_fraction,
        ),
        "report": ReportStageConfig(corpus=corpus, include_audio=experiment.report_audio),
    }
