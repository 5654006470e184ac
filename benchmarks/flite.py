"""A synthetic corpus with exact word times, from the phone end times that Flite prints.

A speaker is one of Flite's four voices with some pitch, tempo and vocal tract length, so held-out
speakers are new settings of the training voices.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.random import Generator

from senone.audio.reader import read_audio
from senone.formats import open_tsv_writer, read_lines, write_text
from senone.utils.types import Float64Array

SAMPLE_RATE = 16000
VOICES = ["awb", "kal16", "rms", "slt"]
SPEAKER_COUNTS = {"train": 32, "dev": 8, "test": 8}
HELD_OUT_SETS = ["dev", "test"]
_PAUSE_PROBABILITY = 0.05
_MANIFEST_COLUMNS = ["id", "speaker", "set", "audio", "text"]


class Interval(NamedTuple):
    """A word or a phone, with its times in seconds."""

    label: str
    start: float
    end: float


class Speaker(NamedTuple):
    """A voice, and factors near 1 that vary it. The voice `rms` ignores `pitch_factor`."""

    voice: str
    pitch_factor: float
    duration_factor: float
    vocal_tract_factor: float


class SyntheticUtterance(NamedTuple):
    words: list[str]
    samples: Float64Array
    phones_by_word: list[list[Interval]]


WordsByRecording = dict[str, list[Interval]]


def read_ctm(path: Path) -> WordsByRecording:
    words = defaultdict(list)
    for line in path.read_text().splitlines():
        recording, _, start, duration, word = line.split()
        words[recording].append(Interval(word, float(start), float(start) + float(duration)))
    return dict(words)


def write_ctm(path: Path, words_by_recording: WordsByRecording) -> None:
    lines = (
        f"{recording} 1 {word.start:.4f} {word.end - word.start:.4f} {word.label}\n"
        for recording, words in words_by_recording.items()
        for word in words
    )
    write_text(path, "".join(lines))


def run_flite(text: str, *options: str) -> list[Interval]:
    """Run Flite, and return the phones that it synthesised, without the pauses."""
    output = subprocess.check_output(["flite", "-psdur", "-t", text, *options], text=True)
    phones = []
    start = 0.0
    for field in output.split():
        label, end = field.split(":")
        if label != "pau":
            phones.append(Interval(label, start, float(end)))
        start = float(end)
    return phones


def get_phone_pattern(phones: Sequence[Interval]) -> list[str]:
    """Return the phones' labels, with one label for all vowels, because context changes those."""
    return ["vowel" if phone.label[0] in "aeiou" else phone.label for phone in phones]


@cache
def get_isolated_word_pattern(word: str) -> list[str]:
    return get_phone_pattern(run_flite(word, "-o", "none"))


def group_phones_by_word(phones: list[Interval], words: list[str]) -> list[list[Interval]] | None:
    """Return each word's phones, or None unless they match those of the words in isolation."""
    word_patterns = [get_isolated_word_pattern(word) for word in words]
    if not all(word_patterns) or get_phone_pattern(phones) != list(chain(*word_patterns)):
        return None
    remaining_phones = iter(phones)
    return [list(islice(remaining_phones, len(pattern))) for pattern in word_patterns]


def synthesize_sentence(
    words: list[str], speaker: Speaker, rng: Generator
) -> tuple[Float64Array, list[Interval]]:
    """Return samples and their phones, with a few pauses, and noise at an SNR of 20 to 40 dB."""
    text = " ".join(f"{word}," if rng.random() < _PAUSE_PROBABILITY else word for word in words)
    duration_factor = speaker.duration_factor * rng.uniform(0.95, 1.05)
    # Played at SAMPLE_RATE, samples at this rate have the formants of another vocal tract length.
    warped_rate = round(SAMPLE_RATE * speaker.vocal_tract_factor)
    with tempfile.NamedTemporaryFile(suffix=".wav") as audio_file:
        options = ["-voice", speaker.voice, "-o", audio_file.name]
        options += ["--setf", f"f0_shift={speaker.pitch_factor}"]
        options += ["--setf", f"duration_stretch={duration_factor}"]
        phones = run_flite(text, *options)
        speech = read_audio(audio_file.name, warped_rate)

    leading_count, trailing_count = rng.integers(SAMPLE_RATE // 20, SAMPLE_RATE // 5, 2)
    padded_speech = np.pad(speech / speech.std(), (leading_count, trailing_count))
    snr_db = rng.uniform(20, 40)
    samples = padded_speech + rng.normal(0, 10 ** (-snr_db / 20), len(padded_speech))
    peak_amplitude = rng.uniform(0.4, 0.9)
    samples = samples / abs(samples).max() * peak_amplitude

    def convert_time(seconds: float) -> float:
        return float((leading_count + seconds * warped_rate) / SAMPLE_RATE)

    return samples, [
        Interval(label, convert_time(start), convert_time(end)) for label, start, end in phones
    ]


def synthesize_utterances(
    sentences: Iterator[list[str]], speaker: Speaker, total_seconds: float, rng: Generator
) -> Iterator[SyntheticUtterance]:
    """Consume `sentences` until the yielded utterances last `total_seconds`."""
    remaining_seconds = total_seconds
    for words in sentences:
        samples, phones = synthesize_sentence(words, speaker, rng)
        phones_by_word = group_phones_by_word(phones, words)
        if phones_by_word is None:
            continue
        yield SyntheticUtterance(words, samples, phones_by_word)
        remaining_seconds -= len(samples) / SAMPLE_RATE
        if remaining_seconds <= 0:
            return
    sys.exit("There are too few sentences for this duration. Add sentences, or lower --minutes.")


def read_shuffled_sentences(path: Path, rng: Generator) -> Iterator[list[str]]:
    """Return the words of each distinct line, in lower case and without digits or punctuation."""
    sentences = set()
    for _, line in read_lines(path):
        words = re.findall(r"[a-z]+(?:'[a-z]+)*", line.lower())
        if words:
            sentences.add(" ".join(words))
    sorted_sentences = sorted(sentences)
    return (sorted_sentences[index].split() for index in rng.permutation(len(sentences)))


def synthesize_corpus(directory: Path, sentence_path: Path, minutes: float, seed: int) -> None:
    """Write audio, transcripts, each set's reference CTM, the lexicon and, last, the manifest."""
    rng = np.random.default_rng(seed)
    sentences = read_shuffled_sentences(sentence_path, rng)
    seconds_per_speaker = 60 * minutes / sum(SPEAKER_COUNTS.values())
    lexicon_lines = set()
    with open_tsv_writer(directory / "corpus.tsv", _MANIFEST_COLUMNS) as write_row:
        for set_name, speaker_count in SPEAKER_COUNTS.items():
            set_directory = directory / ("held_out" if set_name in HELD_OUT_SETS else "train")
            reference: WordsByRecording = defaultdict(list)
            for speaker_index in range(speaker_count):
                factors = rng.uniform([0.8, 0.85, 0.9], [1.25, 1.2, 1.1])
                speaker = Speaker(VOICES[speaker_index % len(VOICES)], *factors)
                speaker_id = f"{set_name}{speaker_index:02}-{speaker.voice}"
                (set_directory / speaker_id).mkdir(parents=True)
                utterances = synthesize_utterances(sentences, speaker, seconds_per_speaker, rng)
                for index, utterance in enumerate(utterances):
                    utterance_id = f"{speaker_id}-{index:03}"
                    audio_path = set_directory / speaker_id / f"{utterance_id}.wav"
                    text = " ".join(utterance.words)
                    soundfile.write(audio_path, utterance.samples, SAMPLE_RATE, "PCM_16")
                    audio_path.with_suffix(".lab").write_text(text)
                    relative_path = audio_path.relative_to(directory)
                    write_row(utterance_id, speaker_id, set_name, relative_path, text)
                    for word, phones in zip(utterance.words, utterance.phones_by_word, strict=True):
                        interval = Interval(word, phones[0].start, phones[-1].end)
                        reference[utterance_id].append(interval)
                        pronunciation = " ".join(phone.label for phone in phones)
                        lexicon_lines.add(f"{word}\t{pronunciation}\n")
            write_ctm(directory / f"{set_name}.ctm", reference)
        write_text(directory / "lexicon.txt", "".join(sorted(lexicon_lines)))
