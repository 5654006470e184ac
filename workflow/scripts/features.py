"""Extract or import one shard's features, check its audio, and accumulate CMVN statistics."""

from senone.config.stages import FeaturesStageConfig
from senone.corpus.sharding import read_shard
from senone.corpus.validation import SIGNAL_CHECK_COLUMNS
from senone.execution.job_context import open_job
from senone.features import CmvnStats
from senone.features.corpus_features import compute_corpus_features, resolve_feature_metadata
from senone.formats import open_frame_writer, open_tsv_writer, read_json

with open_job(snakemake):
    config: FeaturesStageConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    utterances = read_shard(inputs.table, int(snakemake.wildcards.shard), config.job_count)
    metadata = resolve_feature_metadata(config, read_json(inputs.summary))
    checked_features = compute_corpus_features(utterances, config.corpus, metadata)
    cmvn_stats = CmvnStats()
    with (
        open_frame_writer(
            outputs.store, metadata.feature_dim, **metadata.to_header()
        ) as write_matrix,
        open_tsv_writer(outputs.checks, SIGNAL_CHECK_COLUMNS) as write_row,
    ):
        for utterance, (frames, check) in zip(utterances, checked_features, strict=True):
            write_row(*check)
            if frames is not None:
                write_matrix(utterance.id, frames)
                cmvn_stats.add_utterance(utterance.id, utterance.speaker, frames)
    cmvn_stats.save(outputs.cmvn_stats)
