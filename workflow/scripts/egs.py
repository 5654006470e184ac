"""Write one part's frames and labels as a shuffled, compressed archive."""

from senone.config.egs import ArchiveConfig
from senone.egs.writer import open_archive_features, open_archive_labels, write_archive
from senone.execution.job_context import open_job

with open_job(snakemake):
    config: ArchiveConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    set_name = "dev" if snakemake.wildcards.part == "dev" else "train"
    labels, utterance_ids = open_archive_labels(
        inputs.alignments, inputs.gmm, inputs.table, set_name
    )
    features = open_archive_features(
        config,
        feature_paths=inputs.features,
        cmvn_stats_path=inputs.speakers,
        utterance_table_path=inputs.table,
        gmm_path=inputs.gmm,
        alignment_paths=inputs.alignments,
    )
    write_archive(outputs.frames, outputs.labels, features, labels, utterance_ids, config.seed)
