"""Reading audio in every supported format."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from senone.audio.reader import read_audio, read_audio_header
from senone.utils.errors import InputError
from signals import make_chirp

SAMPLE_RATE = 8000
# LAME's encoder delay of 576 samples plus the decoder's 529. Only a tag lets decoders remove it.
MP3_DELAY_SAMPLES = 1105


def measure_chirp_error(path, channel=None, delay_seconds=0):
    """Return the relative RMS error of the chirp's segment from 1 s to 2 s, without its edges."""
    actual = read_audio(path, SAMPLE_RATE, 1 + delay_seconds, 2 + delay_seconds, channel)
    expected = 32768 * make_chirp(SAMPLE_RATE)[SAMPLE_RATE : 2 * SAMPLE_RATE]
    assert len(actual) == len(expected)
    return np.std((actual - expected)[200:-200]) / np.std(expected)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_read_audio_selects_segments_and_channels_exactly(tmp_path, subtype):
    samples = np.random.default_rng(0).integers(-9000, 9000, (SAMPLE_RATE, 2))
    path = tmp_path / "a.wav"
    soundfile.write(path, samples / 32768, SAMPLE_RATE, subtype)
    segment = read_audio(path, SAMPLE_RATE, start=0.25, end=0.5, channel=1)
    np.testing.assert_allclose(segment, samples[2000:4000, 1], atol=1)
    np.testing.assert_allclose(read_audio(path, SAMPLE_RATE), samples.mean(1), atol=1)
    assert len(read_audio(path, 16000)) == 16000


@pytest.mark.parametrize(
    ("file_name", "subtype", "sample_rate"),
    [
        ("a.wav", "PCM_U8", 44100),
        ("a.wav", "PCM_24", 44100),
        ("a.wav", "PCM_32", 44100),
        ("a.wav", "FLOAT", 44100),
        ("a.wav", "DOUBLE", 44100),
        ("a.wav", "ULAW", 8000),
        ("a.flac", "PCM_24", 22050),
        ("a.ogg", "VORBIS", 16000),
        ("a.ogg", "OPUS", 48000),
        ("a.mp3", "MPEG_LAYER_III", 48000),
        ("a.nist", "PCM_16", 20000),
    ],
)
def test_read_audio_decodes_libsndfile_formats(tmp_path, file_name, subtype, sample_rate):
    path = tmp_path / file_name
    soundfile.write(path, np.outer(make_chirp(sample_rate), [0.5, 1]), sample_rate, subtype)
    assert read_audio_header(path) == (sample_rate, 2, 3)
    assert measure_chirp_error(path, channel=1) < 0.05
    # The mean of both channels has 0.75 of the chirp's amplitude.
    assert measure_chirp_error(path) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("data_size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_read_audio_ignores_the_placeholder_size_of_a_piped_wav(tmp_path, data_size):
    path = tmp_path / "a.wav"
    soundfile.write(path, make_chirp(SAMPLE_RATE), SAMPLE_RATE)
    data = bytearray(path.read_bytes())
    riff_size = data_size or 36
    data[4:8] = riff_size.to_bytes(4, "little")
    data[40:44] = data_size.to_bytes(4, "little")
    path.write_bytes(data)
    assert read_audio_header(path).duration_seconds == 3
    assert measure_chirp_error(path) < 0.001


def encode_rice(value, low_bit_count):
    """Return the Rice code of a non-negative `value`, as a string of bits."""
    return "0" * (value >> low_bit_count) + "1" + format(value, "032b")[32 - low_bit_count :]


def encode_shorten_sphere(samples, sample_rate):
    """Return a NIST SPHERE file in shorten's version 2, with Rice codes and no prediction."""
    block_size = 200
    bits = ""
    # The sample type, channel count, block size, LPC order, mean count and skipped byte count.
    for value in 5, 1, block_size, 0, 0, 0:
        bits += encode_rice(value.bit_length(), 2) + encode_rice(value, value.bit_length())
    for block in samples.reshape(-1, block_size).tolist():
        bits += encode_rice(0, 2) + encode_rice(13, 3)  # The command DIFF0, and the Rice parameter.
        zigzag_values = [(2 * sample) ^ (sample >> 31) for sample in block]
        bits += "".join(encode_rice(value, 14) for value in zigzag_values)
    bits += encode_rice(4, 2)  # The command QUIT.
    bits += "0" * (-len(bits) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\n"
        f"sample_rate -i {sample_rate}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8)


@pytest.fixture
def shorten_path(tmp_path):
    """A shorten file whose name needs quoting, and could be mistaken for an option."""
    path = tmp_path / "-it's.sph"
    samples = (make_chirp(SAMPLE_RATE) * 32768).astype(int)
    path.write_bytes(encode_shorten_sphere(samples, SAMPLE_RATE))
    return path


@pytest.mark.parametrize("program", ["ffmpeg", "sph2pipe"])
def test_read_audio_decodes_shorten_with_either_program(
    shorten_path, tmp_path, monkeypatch, program
):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_audio_header(shorten_path) == (SAMPLE_RATE, 1, 3)
    assert measure_chirp_error(shorten_path) < 0.001


def test_shorten_without_a_decoder_has_a_header_but_no_samples(shorten_path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_audio_header(shorten_path) == (SAMPLE_RATE, 1, 3)
    with pytest.raises(InputError, match="needs sph2pipe or ffmpeg"):
        read_audio(shorten_path, SAMPLE_RATE)


@pytest.mark.parametrize(
    ("file_name", "output_arguments", "delay_samples"),
    [
        ("a.m4a", "a.m4a", 0),
        ("piped.flac", "-q:a 2 -f flac - | cat >piped.flac", 0),
        ("piped.mp3", "-q:a 2 -f mp3 - | cat >piped.mp3", MP3_DELAY_SAMPLES),
        ("tagged.mp3", "tagged.mp3", 0),
    ],
    ids=["m4a", "piped-flac", "piped-mp3", "tagged-mp3"],
)
def test_read_audio_decodes_ffmpeg_formats(tmp_path, file_name, output_arguments, delay_samples):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    file_sample_rate = 16000
    soundfile.write(tmp_path / "a.wav", make_chirp(file_sample_rate), file_sample_rate)
    command = f"ffmpeg -v error -i a.wav {output_arguments}"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    path = tmp_path / file_name
    assert read_audio_header(path).duration_seconds == pytest.approx(3, abs=0.15)
    assert len(read_audio(path, SAMPLE_RATE)) == pytest.approx(3 * SAMPLE_RATE, abs=1200)
    assert measure_chirp_error(path, delay_seconds=delay_samples / file_sample_rate) < 0.1
