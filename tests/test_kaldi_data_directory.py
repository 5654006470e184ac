"""Kaldi data directories as corpora, including the commands in `wav.scp`."""

import numpy as np
import pytest
import soundfile

from senone.audio.reader import read_audio
from senone.config.corpus import CorpusConfig
from senone.corpus import read_corpus
from senone.corpus.measurement import measure_utterances
from senone.corpus.readers.wav_scp import parse_wav_scp_command
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.utils.errors import InputError

SAMPLE_RATE = 8000


def make_corpus_config(directory, **settings):
    return CorpusConfig(format="kaldi", path=str(directory), **settings)


def read_measured_utterances(directory, **settings):
    config = make_corpus_config(directory, **settings)
    return measure_utterances(read_corpus(config).utterances, config).accepted


@pytest.fixture
def data_directory(tmp_path):
    """The `data/train` of a recipe in `tmp_path`, with three segments of a stereo recording."""
    sample_count = 4 * SAMPLE_RATE
    tones = np.sin(np.outer(np.arange(sample_count), [0.05, 0.11]))
    envelope = np.linspace(0, 0.5, sample_count)[:, None]
    soundfile.write(tmp_path / "r.wav", tones * envelope, SAMPLE_RATE)
    directory = tmp_path / "data/train"
    directory.mkdir(parents=True)
    (directory / "wav.scp").write_text("r r.wav\n")
    (directory / "segments").write_text("a r 0 1\nb r 1.25 2.5 1\nc r 2.5 -1\n")
    (directory / "text").write_text("c\na\tONE  TWO\r\n\nb THREE\n")
    (directory / "spk2utt").write_text("x a b\ny c\n")
    return directory


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/k/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 a.sph |", ("a.sph", 1, 1)),
        ("flac -c -d -s 'my a.flac'|", ("my a.flac", 0, 1)),
        ("sox a.wav -t wav -r 8000 - remix 2 speed 0.9 |", ("a.wav", 1, 0.9)),
        ("sox a.wav -c 1 -b 16 -t wav - |", ("a.wav", None, 1)),
        ("ffmpeg -v 8 -i a.mp3 -f wav -acodec pcm_s16le - |", ("a.mp3", 0, 1)),
        ("cat a.wav | sox -t wav - -t wav - speed 1.1 |", ("a.wav", 0, 1.1)),
        ("sox a.wav -t wav - trim 1 2 |", None),
        ("sox -t raw -r 8000 a.raw -t wav - |", None),
        ("cat a.wav; touch b |", None),
        ("cat a.wav b.wav |", None),
        ("cat $HOME/a.wav |", None),
        ("cat 'a |", None),
    ],
)
def test_parse_wav_scp_command_returns_path_channel_and_speed(command, expected):
    assert parse_wav_scp_command(command) == expected


@pytest.mark.parametrize("relative_path", ["data/train", "data", "."])
def test_kaldi_reader_reads_segments_from_any_level_of_a_recipe(
    data_directory, tmp_path, relative_path
):
    corpus_path = tmp_path / relative_path
    utterances = read_measured_utterances(corpus_path)
    actual = [
        (row.id, row.speaker, row.channel, row.start, row.end, row.text, row.recording)
        for row in utterances
    ]
    assert actual == [
        ("a", "x", 0, 0, 1, "ONE TWO", "r"),
        ("b", "x", 1, 1.25, 2.5, "THREE", "r"),
        ("c", "y", 0, 2.5, 4, "", "r"),
    ]
    assert (tmp_path / "r.wav").samefile(utterances[0].get_audio_source(corpus_path))


@pytest.mark.parametrize("requires_shell", [False, True])
def test_wav_scp_command_gives_the_same_samples_as_in_kaldi(
    kaldi, data_directory, tmp_path, requires_shell
):
    command = "sox -D r.wav -t wav - remix 2 speed 1.25 |"
    if requires_shell:
        command += " cat |"  # `parse_wav_scp_command` does not recognize this pipeline.
    (data_directory / "wav.scp").write_text(f"r {command}\n")
    (data_directory / "segments").write_text("a r 0 1\nb r 1.25 2.5\nc r 2.5 3.5\n")
    kaldi(
        "mkdir out; for u in a b c; do echo $u out/$u.wav; done >out.scp;"
        "extract-segments scp:data/train/wav.scp data/train/segments scp:out.scp",
        tmp_path,
    )
    if requires_shell:
        with pytest.raises(InputError, match=r"wav\.scp:1: .* is a command.*allow_commands"):
            read_measured_utterances(data_directory)
    utterances = read_measured_utterances(data_directory, allow_commands=True)
    assert len(utterances) == 3
    for utterance in utterances:
        source = utterance.get_audio_source(data_directory)
        actual = read_audio(
            source, SAMPLE_RATE, utterance.start, utterance.end, utterance.channel, utterance.speed
        )
        expected = read_audio(tmp_path / f"out/{utterance.id}.wav", SAMPLE_RATE)
        np.testing.assert_allclose(actual[200:-200], expected[200:-200], atol=20)


@pytest.mark.parametrize(
    ("file_name", "text", "expected_message"),
    [
        ("segments", "a r 0,5 1", "segments:1: found '0,5'"),
        ("utt2spk", "\n", "utt2spk: the file is empty"),
        ("segments", "a r 0", "segments:1: write the utterance"),
        ("utt2spk", "a x\nc x", "segments:2: .*utt2spk gives 'b' no speaker"),
    ],
)
def test_kaldi_reader_reports_the_location_of_an_error(
    data_directory, file_name, text, expected_message
):
    (data_directory / file_name).write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_measured_utterances(data_directory)


def test_kaldi_reader_rejects_sets_with_different_frame_shifts(tmp_path):
    for set_name in "train", "test":
        directory = tmp_path / set_name
        with archive_writer(directory / "feats.ark") as write_object:
            keys = [f"{set_name}{index}" for index in range(6)]
            encoded_matrix = encode_matrix(np.ones((20, 6), np.float32))
            script_lines = [f"{key} {write_object(key, encoded_matrix)}\n" for key in keys]
        (directory / "feats.scp").write_text("".join(script_lines))
    (tmp_path / "test/frame_shift").write_text("0.03\n")
    with pytest.raises(InputError, match=r"train differs from .*test in its frame shift"):
        read_measured_utterances(tmp_path, source="features")


def test_kaldi_reader_reads_speechocean762(speechocean):
    utterances = read_corpus(make_corpus_config(speechocean)).utterances
    assert len(utterances) == 3760
    assert sum(utterance.set == "test" for utterance in utterances) == 1260
    assert utterances[0].id == "000010011"
    assert utterances[0].audio == "WAVE/SPEAKER0001/000010011.opus"
