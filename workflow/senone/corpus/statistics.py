"""The size, sample rates and OOV words of each set, as audit.json and the terminal show them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from senone.corpus.utterance import Utterance
from senone.formats import PathLike, write_json
from senone.text.lexicon import Lexicon

_MAX_REPORTED_OOV_WORDS = 10


class SetSummary(NamedTuple):
    """One set. The utterance, speaker, hour and word counts exclude rejected utterances."""

    origin: str
    rejected_count: int
    utterance_count: int
    speaker_count: int
    hours: float
    sample_rate_counts: dict[str, int]  # The most common first.
    word_count: int
    oov_count: int
    most_common_oov_words: list[str]


class SetStatistics:
    """Accumulates the `SetSummary` of one set."""

    def __init__(self) -> None:
        self._utterance_count = 0
        self._word_count = 0
        self._total_seconds = 0.0
        self._speakers = set[str]()
        self._oov_counts = Counter[str]()
        self._sample_rate_counts = Counter[str]()

    def add_sample_rate(self, sample_rate: str) -> None:
        self._sample_rate_counts[sample_rate] += 1

    def add_utterance(
        self, utterance: Utterance, words: Sequence[str], lexicon: Lexicon | None
    ) -> None:
        """Count an accepted utterance. `words` are in the spelling of `lexicon`."""
        self._utterance_count += 1
        self._word_count += len(words)
        self._total_seconds += utterance.duration
        self._speakers.add(utterance.speaker)
        if lexicon:
            for word in words:
                if word not in lexicon.entries:
                    self._oov_counts[word] += 1

    def build_summary(self, origin: str, rejected_count: int) -> SetSummary:
        rate_counts = sorted(self._sample_rate_counts.items(), key=lambda item: (-item[1], item[0]))
        oov_words = [word for word, _ in self._oov_counts.most_common(_MAX_REPORTED_OOV_WORDS)]
        return SetSummary(
            origin=origin,
            rejected_count=rejected_count,
            utterance_count=self._utterance_count,
            speaker_count=len(self._speakers),
            hours=round(self._total_seconds / 3600, 4),
            sample_rate_counts=dict(rate_counts),
            word_count=self._word_count,
            oov_count=self._oov_counts.total(),
            most_common_oov_words=oov_words,
        )


def write_set_summaries(path: PathLike, summaries: Mapping[str, SetSummary]) -> None:
    """Write audit.json."""
    records = {
        set_name: {
            "origin": summary.origin,
            "unusable": summary.rejected_count,
            "utterances": summary.utterance_count,
            "speakers": summary.speaker_count,
            "hours": summary.hours,
            "rates": summary.sample_rate_counts,
            "words": summary.word_count,
            "unknown_words": summary.oov_count,
            "commonest_unknown": summary.most_common_oov_words,
        }
        for set_name, summary in summaries.items()
    }
    write_json(path, {"sets": records})


def format_set_summaries(summaries: Mapping[str, SetSummary]) -> str:
    """Return a table with a row for each set, as text for the terminal."""
    lines = ["set    utterances  rejected  speakers     hours  OOV words  sample rates; origin"]
    for set_name, summary in summaries.items():
        lines.append(
            f"{set_name:7}{summary.utterance_count:>10}{summary.rejected_count:>10}"
            f"{summary.speaker_count:>10}{summary.hours:>10.2f}{summary.oov_count:>11}"
            f"  {', '.join(summary.sample_rate_counts)}; {summary.origin}"
        )
    return "\n".join(lines)
