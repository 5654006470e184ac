"""Sum the shards' CMVN statistics, and index only the utterances that pass the audit."""

from senone.config.stages import SpeakerStatsStageConfig
from senone.corpus.listing import CorpusListing
from senone.corpus.validation import CorpusAudit
from senone.execution.job_context import open_job
from senone.features import CmvnStats

with open_job(snakemake):
    config: SpeakerStatsStageConfig = snakemake.params.config
    inputs = snakemake.input
    audit = CorpusAudit(CorpusListing(config.listing_directory), inputs.unusable, inputs.checks)
    audit.check_rejection_rate(audit.list_problems(), config.max_rejected_fraction)
    cmvn_stats = CmvnStats.load(*inputs.cmvn_stats)
    cmvn_stats.remove_utterances(filter(audit.is_rejected, cmvn_stats.speaker_by_utterance))
    cmvn_stats.save(snakemake.output.cmvn_stats)
