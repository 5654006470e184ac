"""Estimate an experiment's language model from its training transcripts and `lm_text`."""

from collections.abc import Callable, Iterator

from senone.config.stages import LanguageModelStageConfig
from senone.formats import PathLike, read_lines
from senone.formats.tsv import read_tsv_cells
from senone.lm.kneser_ney import estimate_kneser_ney
from senone.lm.ngram import NgramModel
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError


def train_language_model(
    transcript_path: PathLike,
    is_rejected: Callable[[str], bool],
    lexicon: Lexicon,
    config: LanguageModelStageConfig,
) -> NgramModel:
    """Estimate a Kneser-Ney model from a table of utterance ids and texts, and `config.text_paths`.

    Utterances for which `is_rejected` is true are left out. One may duplicate a test recording,
    whose text must reach neither the model nor, through its vocabulary, a graphemic lexicon.
    """
    if not any(read_tsv_cells(transcript_path)) and not config.text_paths:
        raise InputError("There is no training text for a language model. Set `lm` or `lm_text`.")

    def iter_sentences() -> Iterator[list[str]]:
        for utterance_id, text in read_tsv_cells(transcript_path):
            if not is_rejected(utterance_id):
                yield text.split()
        for text_path in config.text_paths:
            for _, line in read_lines(text_path):
                if words := line.split():
                    yield words

    vocabulary = []
    if config.has_user_lexicon and config.vocabulary == "lexicon":
        vocabulary = lexicon.list_speech_words()
    sentences = map(lexicon.normalize_words, iter_sentences())
    return estimate_kneser_ney(sentences, config.order, vocabulary)
