"""The pronunciation lexicon, and the matching of transcript tokens to its words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain

from senone.formats import PathLike, read_lines, write_text
from senone.text.dictionary import NOISE, SILENCE, LexiconEntries, read_dictionary
from senone.text.normalization import (
    fold_word,
    fold_word_loosely,
    iter_stripped_forms,
    split_at_punctuation,
    strip_punctuation,
)
from senone.utils.errors import InputError

_SENTENCE_MARKERS = ("<s>", "</s>")
_TAG_BRACKETS = "<[{"  # These open non-speech tags such as [noise].
_MAX_REPORTED_OOV_WORDS = 5


class Lexicon:
    """`entries` maps each word, in the lexicon's spelling, to its pronunciation probabilities."""

    def __init__(self, entries: LexiconEntries) -> None:
        self.entries = entries
        self._matches_by_token: dict[str, list[tuple[str, str]]] = {}

    @classmethod
    def read(cls, path: PathLike) -> "Lexicon":
        """Read a user's lexicon, in any format that `read_dictionary` accepts."""
        return cls(read_dictionary(path))

    @classmethod
    def load(cls, path: PathLike) -> "Lexicon":
        """Read a file from `write`. No text in it is a comment or a variant suffix."""
        entries: LexiconEntries = {}
        for _, line in read_lines(path):
            word, probability, *phones = line.split()
            entries.setdefault(word, {})[tuple(phones)] = float(probability)
        return cls(entries)

    def write(self, path: PathLike) -> None:
        """Write a line of `word<TAB>probability<TAB>phones` for each pronunciation."""
        lines = (
            f"{word}\t{float(probability)}\t{' '.join(phones)}\n"
            for word, pronunciations in self.entries.items()
            for phones, probability in pronunciations.items()
        )
        write_text(path, "".join(lines))

    @classmethod
    def from_graphemes(cls, tokens: Iterable[str]) -> "Lexicon":
        """Build a graphemic lexicon, whose phones are the case-folded letters of each word.

        A word takes its most frequent spelling. Tags such as `[noise]`, and words without letters
        or digits, get the noise phone. `tokens` may be a `Counter`.
        """
        word_counts = Counter[str]()
        for token, count in Counter(tokens).items():
            word_counts[strip_punctuation(token)] += count
        spellings: dict[str, str] = {}
        for word, _ in word_counts.most_common():
            spellings.setdefault(fold_word(word), word)
        entries: LexiconEntries = {}
        for folded, word in sorted(spellings.items()):
            if not word:
                continue
            graphemes = tuple(
                character for character in folded if unicodedata.category(character)[0] in "LMN"
            )
            if graphemes and word[0] not in _TAG_BRACKETS:
                entries[word] = {graphemes: 1.0}
            else:
                entries[word] = {(NOISE,): 1.0}
        return cls(entries)

    def extend_graphemic(self, tokens: Iterable[str]) -> "Lexicon":
        """Return a graphemic lexicon plus those OOV `tokens` that need no new phone.

        A phonetic lexicon is returned unchanged.
        """
        if not self._is_graphemic():
            return self
        known_phones = set(self.phones)
        new_entries = {
            word: pronunciations
            for word, pronunciations in self.from_graphemes(tokens).entries.items()
            if not self.find_word(word) and known_phones.issuperset(chain(*pronunciations))
        }
        return Lexicon(self.entries | new_entries)

    def _is_graphemic(self) -> bool:
        return all(
            self.from_graphemes([word]).entries.get(word) == pronunciations
            for word, pronunciations in self.entries.items()
        )

    @cached_property
    def _words_by_folded_form(self) -> dict[str, str]:
        """Maps each `fold_word` form to the first word in the lexicon that has it."""
        return {fold_word(word): word for word in reversed(self.entries)}

    @cached_property
    def _words_by_loose_form(self) -> dict[str, str]:
        """Maps each `fold_word_loosely` form to the first word in the lexicon that has it."""
        return {fold_word_loosely(word): word for word in reversed(self.entries)}

    @property
    def phones(self) -> list[str]:
        """The phones other than silence and noise, sorted."""
        phones = {
            phone
            for pronunciations in self.entries.values()
            for pronunciation in pronunciations
            for phone in pronunciation
        }
        return sorted(phones - {SILENCE, NOISE})

    def list_speech_words(self) -> list[str]:
        """Return the sorted words, without tags, silence, noise and case variants."""
        non_speech_phones = {SILENCE, NOISE}
        return [
            word
            for word in sorted(self._words_by_folded_form.values())
            if word[0] not in _TAG_BRACKETS
            and not non_speech_phones.issuperset(chain(*self.entries[word]))
        ]

    def get_min_phone_count(self, word: str) -> int:
        """Return the length of the shortest pronunciation. An OOV word is one noise phone."""
        return min(map(len, self.entries.get(word, [(NOISE,)])))

    def find_word(self, token: str) -> str | None:
        """Return the lexicon's spelling of `token`, or None if it is OOV.

        The match keeps as much of the surrounding punctuation as it can. At each step, an exact
        match precedes one that ignores case and Unicode form.
        """
        if token in self.entries:
            return token
        for form in iter_stripped_forms(token):
            if form in self.entries:
                return form
            if word := self._words_by_folded_form.get(fold_word(form)):
                return word
            if word := self._words_by_loose_form.get(fold_word_loosely(form)):
                return word
        return None

    def match_tokens(self, transcript: Iterable[str]) -> list[tuple[str, str]]:
        """Return a (transcript spelling, lexicon spelling) pair for each word of `transcript`.

        Sentence markers and tokens of only punctuation give no pair, and a compound may give
        several. An OOV word's second spelling is the token without surrounding punctuation.
        """
        cache = self._matches_by_token
        pairs = []
        for token in transcript:
            if token not in cache:
                cache[token] = self._match_token(token)
            pairs += cache[token]
        return pairs

    def _match_token(self, token: str) -> list[tuple[str, str]]:
        if token in _SENTENCE_MARKERS:
            return []
        word = self.find_word(token) or strip_punctuation(token)
        if not word:
            return []
        if word in self.entries or re.search(r"\d", word):  # 3.5 is not the words 3 and 5.
            return [(token, word)]
        # Punctuation may replace a space, as in well-known or yes,no.
        pairs = []
        for part in split_at_punctuation(word):
            part_word = self.find_word(part)
            if not part_word:
                return [(token, word)]
            pairs.append((part, part_word))
        return pairs

    def normalize_words(self, transcript: Iterable[str]) -> list[str]:
        """Return the words of `transcript`, including OOV words, in the lexicon's spelling."""
        return [word for _, word in self.match_tokens(transcript)]

    def count_oov_words(self, transcripts: Iterable[Iterable[str]]) -> list[tuple[str, int]]:
        """Return each OOV word and its count, the most frequent first."""
        words = chain.from_iterable(map(self.normalize_words, transcripts))
        return self._select_oov_words(Counter(words))

    def check_oov_rate(self, token_counts: Mapping[str, int]) -> list[tuple[str, int]]:
        """Return each OOV word of the training text and its count, the most frequent first.

        An OOV rate above 50% indicates the wrong lexicon, and raises `InputError`.
        """
        word_counts = Counter[str]()
        for token, count in token_counts.items():
            word_counts.update(dict.fromkeys(self.normalize_words([token]), count))
        oov_counts = self._select_oov_words(word_counts)
        oov_total = sum(count for _, count in oov_counts)
        if 2 * oov_total > word_counts.total():
            examples = ", ".join(word for word, _ in oov_counts[:_MAX_REPORTED_OOV_WORDS])
            raise InputError(
                f"The lexicon lacks most of the training words, such as {examples}: the OOV rate "
                f"is {oov_total / word_counts.total():.0%}. Correct `lexicon`, or omit it to use "
                "a graphemic lexicon."
            )
        return oov_counts

    def _select_oov_words(self, word_counts: Counter[str]) -> list[tuple[str, int]]:
        return [
            (word, count) for word, count in word_counts.most_common() if word not in self.entries
        ]
