"""Measure every utterance from its audio header, and record those that are unusable."""

from senone.config.stages import HeadersStageConfig
from senone.corpus.listing import CorpusListing
from senone.corpus.measurement import write_audio_table, write_utterance_errors
from senone.execution.job_context import open_job
from senone.formats import write_json

with open_job(snakemake):
    config: HeadersStageConfig = snakemake.params.config
    listing = CorpusListing(config.listing_directory)
    result = write_audio_table(snakemake.output.table, listing, config.corpus)
    write_utterance_errors(snakemake.output.unusable, result.rejected)
    write_json(snakemake.output.summary, result.audio_summary)
