"""Join audio and text into the corpus table, summarize each set, and list all problems."""

from senone.config.stages import AuditStageConfig
from senone.corpus.listing import CorpusListing
from senone.corpus.statistics import format_set_summaries, write_set_summaries
from senone.corpus.utterance import stream_with_text, write_utterances
from senone.corpus.validation import (
    CorpusAudit,
    format_problems,
    get_rejection_reasons,
    write_problems,
)
from senone.execution.job_context import log, open_job
from senone.formats import read_rejection_reasons, write_rejection_reasons
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: AuditStageConfig = snakemake.params.config
    inputs = snakemake.input
    lexicon = Lexicon.load(inputs.lexicon) if inputs.lexicon else None
    unlabelled_reasons = read_rejection_reasons(*inputs.unlabelled) if inputs.unlabelled else None

    audit = CorpusAudit(CorpusListing(config.listing_directory), inputs.unusable, inputs.checks)
    utterances = stream_with_text(inputs.table, inputs.text)
    accepted_utterances = audit.iter_accepted_utterances(
        utterances, lexicon, unlabelled_reasons, config.has_speaker_system
    )
    write_utterances(snakemake.output.table, accepted_utterances)

    problems = audit.list_problems()
    write_problems(snakemake.log.problems, problems)
    summaries = audit.summarize_sets(problems)
    report = f"{format_set_summaries(summaries)}\n{format_problems(problems)}"
    log.info("%s", report)
    audit.check_rejection_rate(problems, config.max_rejected_fraction)

    write_set_summaries(snakemake.output.summary, summaries)
    write_rejection_reasons(snakemake.output.rejected, get_rejection_reasons(problems))
    print(f"\n{report}\nAll problems are in {snakemake.log.problems}\n" if problems else report)
