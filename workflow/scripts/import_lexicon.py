"""Copy a pretrained model's lexicon. If it is graphemic, add this corpus's training words."""

from pathlib import Path

from senone.config.stages import ImportStageConfig
from senone.corpus.utterance import count_transcript_tokens
from senone.execution.job_context import open_job
from senone.inference.model_directory import LEXICON_FILENAME
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: ImportStageConfig = snakemake.params.config
    lexicon = Lexicon.load(Path(config.model_directory, LEXICON_FILENAME))
    token_counts = count_transcript_tokens(snakemake.input.text)
    lexicon.extend_graphemic(token_counts).write(snakemake.output.lexicon)
