"""Praat TextGrids as the transcripts of recordings."""

from pathlib import Path

from senone.corpus.utterance import CorpusEntry, Utterance
from senone.utils.errors import InputError

_Interval = tuple[float, float, str]  # The start and end in seconds, and the text.
# Tier names that give a tier's content. Any other name is a speaker's.
_TEXT_TIER_NAMES = ("utterances", "utterance", "sentences", "sentence", "text", "words", "word")
_IGNORED_TIER_NAMES = ("phones", "phone", "flags", "notes")


def read_textgrid_entries(recording: Utterance, path: Path) -> list[CorpusEntry]:
    """Return a segment of `recording` for each interval with text. Each tier is one speaker's.

    If a speaker has only a word tier, as an aligner writes, it is the whole recording's transcript.
    """
    tiers_by_speaker = _read_tiers(path)
    entries = []
    for speaker, tiers in tiers_by_speaker.items():
        utterance = recording
        # The directory's speaker takes precedence, unless the TextGrid has several.
        if len(tiers_by_speaker) > 1 or not recording.speaker:
            utterance = recording._replace(speaker=speaker)
        intervals = tiers.get("utterance") or tiers.get("sentence") or tiers.get("text", [])
        if not intervals and "word" in tiers:
            text = " ".join(word for _, _, word in tiers["word"])
            entries.append(CorpusEntry(str(path), utterance._replace(text=text)))
        for start, end, text in intervals:
            segment = utterance._replace(start=start, end=end, text=text)
            entries.append(CorpusEntry(f"{path}, at {start:g} s", segment))
    return entries or [CorpusEntry(str(path), recording)]


def _read_tiers(path: Path) -> dict[str, dict[str, list[_Interval]]]:
    """Return the non-empty intervals by speaker, and by content type such as "word"."""
    from praatio import textgrid  # Every job imports this module, and none needs praatio.

    try:
        grid = textgrid.openTextgrid(
            str(path),
            includeEmptyIntervals=False,
            reportingMode="silence",
            duplicateNamesMode="rename",
        )
    except Exception as error:  # praatio raises many exception types.
        raise InputError(
            f"{path}: not a valid TextGrid ({error}). Save it again in Praat."
        ) from None
    tiers_by_speaker: dict[str, dict[str, list[_Interval]]] = {}
    for tier in grid.tiers:
        if tier.tierType != "IntervalTier" or not tier.entries:
            continue
        tier_name = tier.name.strip()
        speaker, _, content_type = tier_name.rpartition(" - ")  # As in "Ann - words".
        content_type = content_type.lower().rstrip(" 0123456789")
        if content_type in _TEXT_TIER_NAMES or content_type in _IGNORED_TIER_NAMES:
            tiers = tiers_by_speaker.setdefault(speaker, {})
            tiers.setdefault(content_type.rstrip("s"), []).extend(tier.entries)
        else:
            tiers_by_speaker[tier_name] = {"utterance": list(tier.entries)}
    return tiers_by_speaker
