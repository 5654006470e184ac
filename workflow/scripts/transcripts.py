"""Copy one set's transcripts from the corpus listing to the results."""

from senone.config.stages import TranscriptsStageConfig
from senone.corpus.listing import CorpusListing
from senone.execution.job_context import open_job
from senone.formats.files import copy_file

with open_job(snakemake):
    config: TranscriptsStageConfig = snakemake.params.config
    listing = CorpusListing(config.listing_directory)
    copy_file(listing.get_table_path(snakemake.wildcards.set), snakemake.output.text)
