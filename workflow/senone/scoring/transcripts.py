"""Read and write the references and hypotheses of a set."""

from senone.corpus import read_transcripts
from senone.formats import PathLike, read_lines, write_text
from senone.text.lexicon import Lexicon
from senone.utils.types import WordsByUtterance


def read_references(path: PathLike, lexicon: Lexicon) -> WordsByUtterance:
    """Read a set's transcripts, and normalize their words to the spellings in `lexicon`."""
    return {key: lexicon.normalize_words(words) for key, words in read_transcripts(path).items()}


def write_hypotheses(path: PathLike, hypotheses: WordsByUtterance) -> None:
    """Write lines of `id word word ...`, sorted by id."""
    lines = (" ".join([key, *hypotheses[key]]) + "\n" for key in sorted(hypotheses))
    write_text(path, "".join(lines))


def read_hypotheses(path: PathLike) -> WordsByUtterance:
    """Invert `write_hypotheses`."""
    rows = (line.split() for _, line in read_lines(path))
    return {key: words for key, *words in rows}
