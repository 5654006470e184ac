"""Validate and copy the user's language model, or estimate one from the training text."""

from senone.config.stages import LanguageModelStageConfig
from senone.corpus.listing import CorpusListing
from senone.corpus.validation import CorpusAudit
from senone.execution.job_context import open_job
from senone.lm.arpa import read_arpa, write_arpa
from senone.lm.training import train_language_model
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: LanguageModelStageConfig = snakemake.params.config
    if config.lm_path:
        language_model = read_arpa(config.lm_path)
    else:
        listing = CorpusListing(config.listing_directory)
        audit = CorpusAudit(listing, snakemake.input.unusable, snakemake.input.checks)
        lexicon = Lexicon.load(snakemake.input.lexicon)
        language_model = train_language_model(
            snakemake.input.text, audit.is_rejected, lexicon, config
        )
    write_arpa(snakemake.output.arpa, language_model)
