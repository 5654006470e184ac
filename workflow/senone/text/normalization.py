"""Normalization of case, Unicode form and punctuation, for matching words in any script."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby, product

_APOSTROPHE_TRANSLATION = str.maketrans("’ʼ", "''")
_LOOKALIKE_TRANSLATION = str.maketrans("‘`´′ı‐‑", "''''i--")
_PUNCTUATION_CATEGORIES = ("Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Cf")
# Symbols that are pronounced as words, and the brackets of non-speech tags such as [noise].
_RETAINED_SYMBOLS = "%‰&#@§<>[]{}"
_MAX_PARTIAL_STRIP_LENGTH = 3  # A longer run of punctuation is otherwise removed only whole.


def fold_word(word: str) -> str:
    """Return `word` case-folded, in NFC and with ASCII apostrophes."""
    return unicodedata.normalize("NFC", word.casefold()).translate(_APOSTROPHE_TRANSLATION)


def fold_word_loosely(word: str) -> str:
    """Apply `fold_word`, and also unify widths, ligatures, lookalikes and Turkish i.

    Invisible format characters, such as soft hyphens, are removed.
    """
    if word.isascii() and "`" not in word:
        return word.lower()
    compatible_form = unicodedata.normalize("NFKC", word.translate(_LOOKALIKE_TRANSLATION))
    folded = fold_word(compatible_form).replace("i\u0307", "i")
    return "".join(character for character in folded if unicodedata.category(character) != "Cf")


def iter_stripped_forms(word: str) -> Iterator[str]:
    """Yield `word`, then its forms with more and more surrounding punctuation removed.

    Among forms of equal length, the one that lost trailing punctuation comes first.
    """
    cuts = product(_list_strip_lengths(word), _list_strip_lengths(reversed(word)))
    for leading_count, trailing_count in sorted(cuts, key=sum):
        yield word[leading_count : len(word) - trailing_count]


def strip_punctuation(word: str) -> str:
    """Return `word` without any leading or trailing punctuation."""
    if word.isalpha():
        return word
    return list(iter_stripped_forms(word))[-1]


def split_at_punctuation(word: str) -> list[str]:
    """Return the parts of `word` between punctuation marks other than apostrophes."""
    runs = groupby(word, _is_word_separator)
    return ["".join(characters) for is_separator, characters in runs if not is_separator]


def _is_punctuation(character: str) -> bool:
    if character in _RETAINED_SYMBOLS:
        return False
    return unicodedata.category(character) in _PUNCTUATION_CATEGORIES or character == "`"


def _is_word_separator(character: str) -> bool:
    # An invisible format character folds to "", and like an apostrophe separates nothing.
    return _is_punctuation(character) and fold_word_loosely(character) not in ("'", "")


def _list_strip_lengths(characters: Iterable[str]) -> list[int]:
    """Return the candidate numbers of punctuation marks to remove from the start, ascending."""
    run_length = 0
    for character in characters:
        if not _is_punctuation(character):
            break
        run_length += 1
    return [*range(min(run_length, _MAX_PARTIAL_STRIP_LENGTH + 1)), run_length]
