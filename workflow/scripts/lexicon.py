"""Read the user's lexicon or build a graphemic one, and list the OOV words of the training set."""

from senone.config.stages import LexiconStageConfig
from senone.corpus.utterance import count_transcript_tokens
from senone.execution.job_context import open_job
from senone.formats import write_tsv
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: LexiconStageConfig = snakemake.params.config
    token_counts = count_transcript_tokens(snakemake.input.text)
    if config.lexicon_path:
        lexicon = Lexicon.read(config.lexicon_path)
    else:
        lexicon = Lexicon.from_graphemes(token_counts)
    write_tsv(snakemake.output.oov_words, ["word", "count"], lexicon.check_oov_rate(token_counts))
    lexicon.write(snakemake.output.lexicon)
