"""Write a system's CTM files and TextGrids, its OOV words, and the utterances by their fit."""

from pathlib import Path

from senone.alignment.writers import iter_aligned_recordings, write_corpus_alignments, write_ranking
from senone.config.stages import CorpusStageConfig
from senone.corpus import SETS, read_utterances
from senone.corpus.parts import get_audio_directory
from senone.execution.job_context import open_job
from senone.formats import FrameStore, read_tsv, write_tsv
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: CorpusStageConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    utterances = read_utterances(inputs.table)
    tokens = (token for utterance in utterances for token in utterance.text.split())
    lexicon = Lexicon.load(inputs.lexicon).extend_graphemic(tokens)
    has_stored_features = config.corpus.has_stored_features
    flags_by_utterance = write_corpus_alignments(
        iter_aligned_recordings(
            utterances, FrameStore(*inputs.stores), lexicon, has_stored_features
        ),
        word_ctm_paths=dict(zip(SETS, outputs.words, strict=True)),
        phone_ctm_paths=dict(zip(SETS, outputs.phones, strict=True)),
        textgrid_directory=Path(outputs.textgrids),
        audio_directory=None if has_stored_features else get_audio_directory(config.corpus),
    )
    scores = {row["id"]: row["score"] for row in read_tsv(*inputs.scores)}
    write_ranking(outputs.ranking, utterances, scores, flags_by_utterance)
    oov_counts = lexicon.count_oov_words(utterance.text.split() for utterance in utterances)
    write_tsv(outputs.oov_words, ["word", "count"], oov_counts)
