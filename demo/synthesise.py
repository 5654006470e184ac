"""Synthesise the demo corpus: connected digits in the directory layout of TIDIGITS.

It needs eSpeak NG and Flite (Debian: espeak-ng, flite).
Usage: python demo/synthesise.py OUTPUT_DIRECTORY
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import soundfile
from numpy.random import Generator
from numpy.typing import NDArray

from senone.audio.reader import read_audio
from senone.corpus.readers.tidigits import WORDS_BY_DIGIT

SAMPLE_RATE = 8000
SPEAKER_COUNTS = {"train": 32, "test": 8}
DIGIT_COUNTS = [1, 1, 2, 3, 3, 4, 4, 5, 5, 7]  # One for each of a speaker's utterances.
ACCENTS = ["en-us", "en-us", "en-gb", "en-gb-x-rp", "en-us-nyc"]
VOICES_BY_GROUP = {
    "man": ["m1", "m2", "m3", "flite:awb", "m4", "m6", "flite:rms", "m7", "flite:kal16", "klatt"],
    "woman": ["f1", "f2", "flite:slt", "f3", "f4", "f5"],
}
FLITE_PREFIX = "flite:"  # Voices without this prefix are eSpeak NG's.
SILENCE_THRESHOLD = 0.005  # Relative to the peak amplitude.


def synthesize_speech(
    text: str, voice: str, accent: str, pitch: float, speed: float
) -> NDArray[np.float32]:
    """Return the samples of `text`, without leading and trailing silence.

    `pitch` and `speed` are factors near 1. Flite's voices ignore `accent`.
    """
    if voice.startswith(FLITE_PREFIX):
        flite_voice = voice.removeprefix(FLITE_PREFIX)
        stretch_option = f"duration_stretch={1 / speed}"
        command = ["flite", "-voice", flite_voice, "--setf", stretch_option, "-t", text, "-o"]
    else:
        prosody_options = ["-p", str(round(50 * pitch**3)), "-s", str(round(175 * speed))]
        command = ["espeak-ng", text, "-v", f"{accent}+{voice}", *prosody_options, "-w"]
    with tempfile.NamedTemporaryFile(suffix=".wav") as wav_file:
        subprocess.run([*command, wav_file.name], check=True)
        # Resampling also shifts the formants, which simulates another vocal tract length.
        samples = read_audio(wav_file.name, round(SAMPLE_RATE / pitch**0.5))
    amplitudes = abs(samples)
    speech_indices = np.flatnonzero(amplitudes > SILENCE_THRESHOLD * amplitudes.max())
    return samples[speech_indices[0] : speech_indices[-1]]


def add_silence_and_noise(speech: NDArray[np.float32], rng: Generator) -> NDArray[np.float64]:
    """Pad `speech` with silence, add noise at an SNR of 15 to 40 dB, and apply a random gain."""
    padding_lengths = rng.integers(SAMPLE_RATE // 10, SAMPLE_RATE // 4, 2)
    padded = np.pad(speech / speech.std(), padding_lengths)
    white_noise = rng.standard_normal(len(padded))
    noise = np.convolve(white_noise, [1, rng.uniform(0, 1)], "same")
    snr_db = rng.uniform(15, 40)
    noisy = padded + noise / noise.std() * 10 ** (-snr_db / 20)
    peak_amplitude = rng.uniform(0.4, 0.9)
    return noisy / abs(noisy).max() * peak_amplitude


def write_speaker(set_directory: Path, speaker_index: int, rng: Generator) -> None:
    """Write the utterances of one speaker to `set_directory`/<group>/<speaker id>/."""
    group = list(VOICES_BY_GROUP)[speaker_index % 2]
    voices = VOICES_BY_GROUP[group]
    voice = voices[speaker_index // 2 % len(voices)]
    accent = rng.choice(ACCENTS)
    pitch = rng.uniform(0.85, 1.15)
    speed = rng.uniform(0.8, 1.2)
    speaker_id = ascii_lowercase[speaker_index // 26] + ascii_lowercase[speaker_index % 26]
    speaker_directory = set_directory / group / speaker_id
    speaker_directory.mkdir(parents=True)
    for utterance_index, digit_count in enumerate(DIGIT_COUNTS):
        digits = "".join(rng.choice(list(WORDS_BY_DIGIT), digit_count))
        text = " ".join(WORDS_BY_DIGIT[digit].lower() for digit in digits)
        speech = synthesize_speech(text, voice, accent, pitch, speed * rng.uniform(0.9, 1.1))
        production = "ab"[utterance_index % 2]  # TIDIGITS file names end in this letter.
        path = speaker_directory / f"{digits}{production}.wav"
        soundfile.write(path, add_silence_and_noise(speech, rng), SAMPLE_RATE, "IMA_ADPCM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    rng = np.random.default_rng(1)
    speaker_sets = [name for name, count in SPEAKER_COUNTS.items() for _ in range(count)]
    for speaker_index, set_name in enumerate(speaker_sets):
        write_speaker(output_directory / set_name, speaker_index, rng)


if __name__ == "__main__":
    main()
