"""The paths of an experiment's results, each defined once.

A path is a template with Snakemake's wildcards, which `fill_path` replaces:

- `{system}` and `{set}` are the names of a system and of a set.
- `{features}` and `{egs}` are directories that systems with equal settings share.
- `{shard}` counts from 1. A `{part}` is one shard's training utterances, or `dev`.
- `{export}` is a value of the `export` setting.
"""

import os
from pathlib import Path

# The entries of an experiment's directory that are not systems.
RESERVED_NAMES = (
    "corpus",
    "egs",
    "features",
    "lang",
    "logs",
    "checkpoints",
    "run",
    "scores.tsv",
    "report.html",
)


def fill_path(template: str, **wildcards: object) -> str:
    """Replace the given wildcards in `template`, and keep any others."""
    for name, value in wildcards.items():
        template = template.replace(f"{{{name}}}", str(value))
    return template


class ResultPaths:
    """The files under `root`, which is `results/<name>`.

    Attributes must be strings. Snakemake pickles an instance for the report's job, and a conda
    environment's Python 3.12 cannot unpickle a `Path` of Python 3.13.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        root = os.fspath(root)
        self.root = root
        self.scores = f"{root}/scores.tsv"
        self.report = f"{root}/report.html"
        self.log_directory = f"{root}/logs"
        self.checkpoint = f"{root}/checkpoints/{{system}}"

        self.listing_directory = f"{root}/run/listing"

        corpus = f"{root}/corpus"
        self.audio_table = f"{corpus}/audio.tsv"
        self.audio_summary = f"{corpus}/audio.json"
        self.unusable_audio = f"{corpus}/unusable.tsv"
        self.transcripts = f"{corpus}/{{set}}.tsv"
        self.labels = f"{corpus}/labels.frames"
        self.unlabeled_utterances = f"{corpus}/unlabelled.tsv"
        self.utterance_table = f"{corpus}/utterances.tsv"
        self.rejected_utterances = f"{corpus}/rejected.tsv"
        self.audit_summary = f"{corpus}/audit.json"
        self.audit_problems = f"{corpus}/problems.tsv"

        self.lexicon = f"{root}/lang/lexicon.txt"
        self.oov_words = f"{root}/lang/unknown_words.tsv"
        self.language_model = f"{root}/lang/lm.arpa"

        features = f"{root}/features/{{features}}"
        self.feature_shard = f"{features}/{{shard}}.frames"
        self.shard_cmvn_stats = f"{features}/{{shard}}.speakers"
        self.cmvn_stats = f"{features}/all.speakers"
        self.signal_checks = f"{features}/{{shard}}.checks.tsv"

        egs = f"{root}/egs/{{egs}}"
        self.archive_frames = f"{egs}/{{part}}.frames"
        self.archive_labels = f"{egs}/{{part}}.labels"
        self.supervision = f"{egs}/context.safetensors"
        self.speech_frames = f"{egs}/{{shard}}.speech"
        self.speech_copies = f"{egs}/{{shard}}.tsv"

        system = f"{root}/{{system}}"
        self.imported_lexicon = f"{system}/lang/lexicon.txt"
        self.decoding_graph = f"{system}/graph.safetensors"
        self.appended_vectors = f"{system}/vectors.frames"
        self.frame_weights = f"{system}/weights.frames"
        self.unweighted_utterances = f"{system}/unweighted.tsv"
        self.training_metrics = f"{system}/training.tsv"
        self.example_statistics = f"{system}/examples.json"
        self.skipped_utterances = f"{system}/skipped.tsv"
        self.class_counts = f"{system}/counts.tsv"

        model = f"{system}/model"
        self.acoustic_model = f"{model}/acoustic.safetensors"
        self.speaker_model = f"{model}/speaker.safetensors"
        self.backend = f"{model}/backend.safetensors"
        self.decoding_config = f"{model}/decoding.json"
        self.bundled_language_model = f"{model}/lm.arpa"
        self.bundled_graph = f"{model}/graph.safetensors"
        self.bundled_lexicon = f"{model}/lexicon.txt"

        align = f"{system}/align"
        self.alignments = f"{align}/{{part}}.frames"
        self.part_alignment_failures = f"{align}/{{part}}.failed.tsv"
        self.alignment_failures = f"{align}/failed.tsv"
        self.phone_times = f"{align}/{{shard}}.times"
        self.alignment_scores = f"{align}/{{shard}}.scores.tsv"
        self.word_ctm = f"{align}/{{set}}.ctm"
        self.phone_ctm = f"{align}/{{set}}.phones.ctm"
        self.textgrid_directory = f"{align}/textgrids"
        self.transcript_ranking = f"{align}/utterances.tsv"
        self.alignment_oov_words = f"{align}/unknown_words.tsv"

        decode = f"{system}/decode"
        self.shard_hypotheses = f"{decode}/{{shard}}.tsv"
        self.hypotheses = f"{decode}/{{set}}.txt"
        self.recognition_scores = f"{decode}/scores.tsv"
        self.recognition_scores_by_speaker = f"{decode}/speakers.tsv"

        self.classification_counts = f"{system}/classify/{{shard}}.tsv"
        self.classification_scores = f"{system}/classify/scores.tsv"

        ranges = f"{system}/ranges"
        self.training_ranges = f"{ranges}/train.safetensors"
        self.held_out_ranges = f"{ranges}/held_out.safetensors"
        self.range_list = f"{ranges}/ranges.{{shard}}"
        self.range_speakers = f"{ranges}/speakers.tsv"
        self.range_counts = f"{ranges}/counts.json"
        self.range_skipped_utterances = f"{ranges}/skipped.tsv"
        self.embeddings = f"{system}/embed/{{shard}}.frames"

        verify = f"{system}/verify"
        self.trials = f"{verify}/{{set}}.safetensors"
        self.trial_scores = f"{verify}/{{set}}.txt"
        self.verification_scores = f"{verify}/scores.tsv"
        self.verification_scores_by_speaker = f"{verify}/speakers.tsv"
        self.det_curve = f"{verify}/curve.tsv"

        export = f"{system}/export"
        self.export_directory = f"{export}/{{export}}"
        self.export_shard_directory = f"{export}/data/{{export}}.{{shard}}"
        self.exported_egs = f"{export}/egs/{{part}}.ark"
        self.exported_chunk_directory = f"{export}/chunks/{{shard}}"

    @property
    def run_directory(self) -> Path:
        return Path(self.root, "run")

    @property
    def plan(self) -> Path:
        return self.run_directory / "plan.json"

    @classmethod
    def for_experiment(cls, name: str) -> "ResultPaths":
        return cls(f"results/{name}")

    def get_log_path(self, name: str) -> str:
        """Return the path of a log, such as `train/{system}`."""
        return f"{self.log_directory}/{name}.log"
