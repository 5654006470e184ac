"""The parser for users' lexicon files: CMUdict, Kaldi, Sphinx, MFA and spreadsheet formats."""

import csv
import re
from itertools import islice

from senone.formats import PathLike, read_lines
from senone.utils.errors import InputError

Pronunciation = tuple[str, ...]
LexiconEntries = dict[str, dict[Pronunciation, float]]  # Each word's pronunciation probabilities.
_Row = tuple[int, list[str]]  # A line number, and that line's cells or fields.

SILENCE = "SIL"
NOISE = "SPN"
MAX_ENTRY_COUNT = 5_000_000

_NUMBER = re.compile(r"\d*\.?\d+(e-?\d+)?")
_VARIANT_SUFFIX = re.compile(r"(?<=.)\(\d+\)$")
_TRAILING_COMMENT = re.compile(r"\s#\s")
_COMMENT_PREFIXES = (";;;", "# ", "##")
_DECIMAL_COMMA = re.compile(r"(?<!\S)([01]),(?=\d)")
_WORD_COLUMN = re.compile("words?|orthography")
_PROBABILITY_COLUMN = re.compile("prob(ability)?|weight")
_PHONES_COLUMN = re.compile("pronunciations?|phon(em)?es|ipa")
_TITLE_WORD = re.compile(r"[^\W\d_]{5}")  # A phone's name has at most four letters in a row.
_MAX_TITLE_LINES = 3
_HEADER_SEARCH_LINES = 10
_DELIMITER_SAMPLE_LINES = 100


def read_dictionary(path: PathLike) -> LexiconEntries:
    """Parse lines of `word [probability] phone …`, in which `word(2)` is a variant of `word`.

    Numbers after the first probability, such as MFA's silence probabilities, are ignored.
    """
    rows = _read_rows(path)
    if not rows:
        raise InputError(f"{path}: the lexicon is empty. Write a word and its phones per line.")
    # A phone may be named 1, but not the first phone of every word.
    has_probability_column = all(len(fields) > 2 and fields[1][0].isdigit() for _, fields in rows)
    entries: LexiconEntries = {}
    for line_number, (word, *phones) in rows:
        numbers: list[float] = []
        while phones and _NUMBER.fullmatch(phones[0]):
            if "." not in phones[0] and (numbers or not has_probability_column):
                break
            numbers.append(float(phones.pop(0)))
        if not phones:
            raise InputError(
                f"{path}:{line_number}: {word!r} has no phones. "
                "Write the word and its phones, separated by spaces."
            )
        probability = numbers[0] if numbers else 1.0
        if not 0 < probability <= 1:
            raise InputError(
                f"{path}:{line_number}: expected a probability above 0 and at most 1 for "
                f"{word!r}, got {probability:g}."
            )
        pronunciation = tuple(
            phone.upper() if phone.upper() in (SILENCE, NOISE) else phone for phone in phones
        )
        entries.setdefault(_VARIANT_SUFFIX.sub("", word), {})[pronunciation] = probability
    return entries


def _read_rows(path: PathLike) -> list[_Row]:
    """Split each line that is not a comment, a title or a header into fields."""
    content_lines = (
        (line_number, _TRAILING_COMMENT.split(line)[0].strip())
        for line_number, line in read_lines(path)
        if line.strip(" \t,;") and not line.startswith(_COMMENT_PREFIXES)
    )
    lines = list(islice(content_lines, MAX_ENTRY_COUNT + 1))
    if len(lines) > MAX_ENTRY_COUNT:
        raise InputError(
            f"{path}: the lexicon has over {MAX_ENTRY_COUNT:,} entries. "
            "Keep only the most frequent words."
        )
    delimiter = _detect_delimiter([line for _, line in lines[-_DELIMITER_SAMPLE_LINES:]])
    table = [(line_number, _split_cells(line, delimiter)) for line_number, line in lines]
    rows = []
    for line_number, cells in _select_columns(table):
        if fields := _split_fields(cells):
            rows.append((line_number, fields))
    for _ in range(_MAX_TITLE_LINES):
        if not _starts_with_title(rows):
            break
        del rows[0]
    return rows


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that follows the word in most `lines`, or "" for white space."""
    first_tokens = [line.split()[0] for line in lines if line]
    for delimiter in ",;|":
        match_count = sum(delimiter in token[1:] for token in first_tokens)
        if 2 * match_count > len(first_tokens):
            return delimiter
    return ""


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter:
        return next(csv.reader([line], delimiter=delimiter), [""])
    cells = line.split("\t")
    if '"' in line:
        return [re.sub(r'^"([^"]+)"$', r"\1", cell) for cell in cells]
    return cells


def _select_columns(table: list[_Row]) -> list[_Row]:
    """Reduce `table` to word, probability and phones, if a header shows other columns or order."""
    for header_index, (_, header) in enumerate(table[:_HEADER_SEARCH_LINES]):
        word_columns = _find_columns(header, _WORD_COLUMN)
        phone_columns = _find_columns(header, _PHONES_COLUMN)
        columns = word_columns + _find_columns(header, _PROBABILITY_COLUMN) + phone_columns
        if word_columns and phone_columns and columns != list(range(len(header))):
            return [
                (line_number, [cells[column] for column in columns if column < len(cells)])
                for line_number, cells in table[header_index + 1 :]
            ]
    return table


def _find_columns(header: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [index for index, name in enumerate(header) if pattern.fullmatch(name.strip().lower())]


def _split_fields(cells: list[str]) -> list[str]:
    """Split `cells` at white space. A multi-word first cell is joined with `_`."""
    if len(cells) < 2:
        return "".join(cells).split()
    word = "_".join(cells[0].split())
    return [word, *_DECIMAL_COMMA.sub(r"\1.", " ".join(cells[1:])).split()]


def _starts_with_title(rows: list[_Row]) -> bool:
    """Whether the first row's "phones" include long ASCII words that no other row has."""
    if len(rows) < 2:
        return False
    _, first_fields = rows[0]
    long_words = {
        field for field in first_fields[1:] if field.isascii() and _TITLE_WORD.search(field)
    }
    if not long_words:
        return False
    return all(long_words.isdisjoint(fields[1:]) for _, fields in islice(rows, 1, None))
