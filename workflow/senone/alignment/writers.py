"""Write word and phone times as CTM files and Praat TextGrids."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from praatio.data_classes.interval_tier import IntervalTier
from praatio.data_classes.textgrid import Textgrid

from senone.alignment.intervals import Interval, Tiers, build_tiers
from senone.audio.reader import read_audio_header
from senone.corpus import Utterance
from senone.formats import FrameSource, PathLike, open_atomic, open_tsv_writer
from senone.formats.files import escape_file_name
from senone.hmm.phones import Phones
from senone.text.lexicon import Lexicon

AlignedUtterance = tuple[Utterance, Tiers]

_TIER_NAMES = ("utterances", "words", "phones", "flags")
_RANKING_COLUMNS = ("id", "set", "speaker", "score", "flags", "text")


def group_by_recording(
    utterances: Sequence[Utterance], has_stored_features: bool
) -> dict[str, list[Utterance]]:
    """Return each recording's utterances, by channel and time, under a unique name.

    The name is the corpus's recording id, else the id of a single utterance that starts at 0,
    else the file's stem, with its directories if other files have the same stem.
    """
    utterances_by_file = defaultdict(list)
    for utterance in utterances:
        if has_stored_features:
            utterances_by_file[utterance.recording or utterance.id, ""].append(utterance)
        else:
            utterances_by_file[utterance.recording, utterance.audio].append(utterance)
    base_paths = {audio: os.path.splitext(audio)[0] for _, audio in utterances_by_file}
    stem_counts = Counter(os.path.basename(path) for path in base_paths.values())

    recordings: dict[str, list[Utterance]] = {}
    for (recording_id, audio), segments in sorted(utterances_by_file.items()):
        stem = os.path.basename(base_paths[audio])
        if recording_id:
            name = recording_id
        elif len(segments) == 1 and segments[0].start == 0:
            name = segments[0].id
        elif stem_counts[stem] == 1:
            name = stem
        else:
            name = base_paths[audio].strip("./").replace("/", "-")
        name = "_".join(name.split())
        while name in recordings:
            name += "_"
        recordings[name] = sorted(
            segments, key=lambda segment: (segment.channel or 0, segment.start, segment.id)
        )
    return dict(sorted(recordings.items()))


def format_ctm_lines(recording: str, utterance: Utterance, intervals: Iterable[Interval]) -> str:
    channel = (utterance.channel or 0) + 1
    return "".join(
        f"{recording} {channel} {start:.4f} {end - start:.4f} {label}\n"
        for start, end, label in intervals
    )


def write_textgrid(
    path: Path, aligned_utterances: Sequence[AlignedUtterance], recording_seconds: float
) -> None:
    """Write one recording's TextGrid.

    Each speaker has a separate set of tiers, and further sets for overlapping utterances.
    """
    tier_sets_by_speaker = _merge_tiers(aligned_utterances)
    end = max(recording_seconds, *(tiers.utterances[0].end for _, tiers in aligned_utterances))
    textgrid = Textgrid(0, end)
    for speaker, tier_sets in sorted(tier_sets_by_speaker.items()):
        prefix = f"{speaker} - " if speaker and len(tier_sets_by_speaker) > 1 else ""
        for set_number, tier_set in enumerate(tier_sets, start=1):
            suffix = f" {set_number}" if set_number > 1 else ""
            for tier_name, intervals in zip(_TIER_NAMES, tier_set, strict=True):
                textgrid.addTier(IntervalTier(prefix + tier_name + suffix, intervals, 0, end))
    path.parent.mkdir(parents=True, exist_ok=True)
    textgrid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def _merge_tiers(aligned_utterances: Sequence[AlignedUtterance]) -> dict[str, list[Tiers]]:
    """Add each utterance to its speaker's first set of tiers in which it overlaps no other."""
    tier_sets_by_speaker: dict[str, list[Tiers]] = defaultdict(list)
    for utterance, tiers in sorted(aligned_utterances, key=lambda pair: pair[1].utterances):
        # In a corpus without speakers, each utterance's speaker is its id.
        speaker = "" if utterance.speaker == utterance.id else utterance.speaker
        tier_sets = tier_sets_by_speaker[speaker]
        for tier_set in tier_sets:
            if tier_set.utterances[-1].end <= tiers.utterances[0].start:
                break
        else:
            tier_set = Tiers(utterances=[], words=[], phones=[], flags=[])
            tier_sets.append(tier_set)
        for merged_intervals, intervals in zip(tier_set, tiers, strict=True):
            merged_intervals.extend(intervals)
    return tier_sets_by_speaker


def iter_aligned_recordings(
    utterances: Sequence[Utterance],
    phone_store: FrameSource,
    lexicon: Lexicon,
    has_stored_features: bool,
) -> Iterator[tuple[str, list[AlignedUtterance]]]:
    """Yield each recording's name and tiers, from a store of phone tables."""
    phones = Phones(phone_store.metadata["phones"])
    frame_shift = phone_store.metadata["period"]
    for recording, segments in group_by_recording(utterances, has_stored_features).items():
        aligned_ids = [segment.id for segment in segments if segment.id in phone_store]
        phone_tables = dict(phone_store.items(aligned_ids))
        aligned_utterances = []
        for segment in segments:
            tiers = build_tiers(segment, phone_tables.get(segment.id), lexicon, phones, frame_shift)
            aligned_utterances.append((segment, tiers))
        yield recording, aligned_utterances


def write_corpus_alignments(
    recordings: Iterable[tuple[str, list[AlignedUtterance]]],
    word_ctm_paths: Mapping[str, PathLike],
    phone_ctm_paths: Mapping[str, PathLike],
    textgrid_directory: Path,
    audio_directory: Path | None,
) -> dict[str, list[Interval]]:
    """Write each set's CTM files and each recording's TextGrid. Return each utterance's flags.

    `audio_directory` is None for a corpus of precomputed features, whose TextGrids end with
    their last utterance.
    """
    flags_by_utterance = {}
    with ExitStack() as stack:
        word_files = {
            set_name: stack.enter_context(open_atomic(path, text=True))
            for set_name, path in word_ctm_paths.items()
        }
        phone_files = {
            set_name: stack.enter_context(open_atomic(path, text=True))
            for set_name, path in phone_ctm_paths.items()
        }
        for recording, aligned_utterances in recordings:
            for utterance, tiers in aligned_utterances:
                flags_by_utterance[utterance.id] = tiers.flags
                word_lines = format_ctm_lines(recording, utterance, tiers.words)
                word_files[utterance.set].write(word_lines)
                phone_lines = format_ctm_lines(recording, utterance, tiers.phones)
                phone_files[utterance.set].write(phone_lines)
            recording_seconds: float = 0
            if audio_directory is not None:
                first_utterance, _ = aligned_utterances[0]
                audio_source = first_utterance.get_audio_source(audio_directory)
                recording_seconds = read_audio_header(audio_source).duration_seconds
            textgrid_path = textgrid_directory / f"{escape_file_name(recording)}.TextGrid"
            write_textgrid(textgrid_path, aligned_utterances, recording_seconds)
    return flags_by_utterance


def write_ranking(
    path: PathLike,
    utterances: Iterable[Utterance],
    scores: Mapping[str, str],
    flags_by_utterance: Mapping[str, list[Interval]],
) -> None:
    """Write the utterances by ascending alignment score. Those without a score come first."""
    ranked = sorted(utterances, key=lambda utterance: float(scores.get(utterance.id, "-inf")))
    with open_tsv_writer(path, _RANKING_COLUMNS) as write_row:
        for utterance in ranked:
            flags = "; ".join(
                f"{label} at {start:.2f}-{end:.2f}"
                for start, end, label in flags_by_utterance[utterance.id]
            )
            score = scores.get(utterance.id)
            write_row(utterance.id, utterance.set, utterance.speaker, score, flags, utterance.text)
