"""One small corpus in every layout, and the parsers' handling of corrupted files."""

import gzip
import json
import os
import random
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from praatio.textgrid import IntervalTier, Textgrid

from ngrams import ARPA
from senone.config.corpus import AdditionalCorpusConfig, CorpusConfig
from senone.config.features import FeatureConfig
from senone.corpus import Utterance, read_corpus
from senone.corpus.measurement import measure_utterances
from senone.corpus.parts import get_audio_directory
from senone.egs.ranges import read_ranges
from senone.features import SpectralExtractor
from senone.features.corpus_features import extract_checked_features
from senone.lm.arpa import read_arpa
from senone.scoring.trial_lists import read_trials
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError

SAMPLE_RATE = 8000
UTTERANCES = [
    Utterance(f"{speaker}-7-{index}", str(speaker), set_name, "", text=f'Café "{speaker}", {index}')
    for speaker, set_name in enumerate(["train", "train", "dev", "test"], 1)
    for index in range(2)
]
CORRUPTION_TOKENS = [
    *(b"", b"\n", b"\t", b",", b'"', b" ", b"[", b"{", b"}", b"-1", b"1e999", b"nan", b"null"),
    *(b"\0", b"\xff", b"|", b"9" * 30, b"\r", b"../", b"(", "²\u2028".encode(), b"[]", b";"),
]


def generate_samples(utterance):
    """Return half a second of noise that is specific to `utterance`."""
    rng = np.random.default_rng(UTTERANCES.index(utterance))
    return rng.integers(-9000, 9000, SAMPLE_RATE // 2, np.int16)


def write_audio(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)


def append_text(path, text, header=""):
    """Append `text` to a plain or gzipped file. A new file starts with `header`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        text = header + text
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "ab") as file:
        file.write(text.encode())


def append_json_record(path, record):
    append_text(path, json.dumps(record) + "\n")


def write_speaker_recording(root, utterance):
    """Write all of the speaker's audio to channel 1 of a file. Return the utterance's start."""
    samples = np.concatenate(
        [generate_samples(other) for other in UTTERANCES if other.speaker == utterance.speaker]
    )
    write_audio(root / f"all {utterance.speaker}.wav", np.column_stack([samples[::-1], samples]))
    return int(utterance.id[-1]) / 2


def write_directory_corpus(root, utterances):
    for utterance in utterances:
        stem = root / utterance.set.upper() / "wav" / utterance.speaker / utterance.id
        write_audio(stem.with_suffix(".WAV"), generate_samples(utterance))
        if utterance.set == "test":
            words = utterance.text.split()
            intervals = [(index / 9, (index + 1) / 9, word) for index, word in enumerate(words)]
            grid = Textgrid(0, 0.5)
            grid.addTier(IntervalTier("words", intervals, 0, 0.5))
            grid.addTier(IntervalTier("phones", [(0, 0.5, "spn")], 0, 0.5))
            grid.save(str(stem.with_suffix(".TextGrid")), "short_textgrid", True)
        else:
            extension = ".lab" if utterance.set == "dev" else ".TXT"
            append_text(stem.with_suffix(extension), f"\ufeff{utterance.text}\r\n")
    return CorpusConfig(format="folder", path=str(root))


def write_librispeech_corpus(root, utterances):
    for utterance in utterances:
        chapter_directory = root / f"LibriSpeech/{utterance.set}-clean/{utterance.speaker}/7"
        write_audio(chapter_directory / f"{utterance.id}.flac", generate_samples(utterance))
        transcript_path = chapter_directory / f"{utterance.speaker}-7.trans.txt"
        append_text(transcript_path, f"{utterance.id} {utterance.text}\n")
    return CorpusConfig(format="librispeech", path=str(root))


def write_kaldi_corpus(root, utterances):
    for utterance in utterances:
        directory = root / "data" / utterance.set
        recording_id = f"r{utterance.speaker}"
        start = write_speaker_recording(root, utterance)
        end = start * 1.01 + 0.5  # The second segment overshoots the recording.
        if start == 0:
            command = f"sox 'all {utterance.speaker}.wav' -t wav - remix 2 |"
            append_text(directory / "wav.scp", f"{recording_id} {command}\n")
        append_text(directory / "segments", f"{utterance.id} {recording_id} {start} {end}\n")
        append_text(directory / "utt2spk", f"{utterance.id} {utterance.speaker}\n")
        append_text(directory / "text", f"{utterance.id} {utterance.text}\n")
    return CorpusConfig(format="kaldi", path=str(root))


def write_common_voice_corpus(root, utterances):
    header = "client_id\tpath\tsentence_id\tsentence\tage\n"
    for utterance in utterances:
        write_audio(root / f"clips/{utterance.id}.flac", generate_samples(utterance))
        line = f"{utterance.speaker}\t{utterance.id}.flac\tab1\t{utterance.text}\t\n"
        append_text(root / f"{utterance.set}.tsv", line, header)
        append_text(root / "validated.tsv", line, header)
    return CorpusConfig(format="manifest", path=str(root))


def write_nemo_corpus(root, utterances):
    for utterance in utterances:
        audio_path = root / f"wavs/{utterance.id}.wav"
        write_audio(audio_path, generate_samples(utterance))
        record = {
            "audio_filepath": str(audio_path),
            "duration": 0.495,
            "text": utterance.text,
            "speaker": int(utterance.speaker),
        }
        append_json_record(root / f"{utterance.set}_manifest.json", record)
    return CorpusConfig(format="manifest", path=str(root))


def create_lhotse_records(root, utterance):
    """Write the audio, and return a Lhotse recording and supervision."""
    start = write_speaker_recording(root, utterance)
    recording = {
        "id": utterance.speaker,
        "sources": [{"type": "file", "channels": [0, 1], "source": f"all {utterance.speaker}.wav"}],
        "sampling_rate": SAMPLE_RATE,
        "duration": 1.0,
    }
    supervision = {
        "id": utterance.id,
        "recording_id": utterance.speaker,
        "start": start,
        "duration": 0.5,
        "channel": 1,
        "text": utterance.text,
        "speaker": utterance.speaker,
    }
    return recording, supervision


def write_lhotse_supervisions(root, utterances):
    directory = root / "manifests"
    for utterance in utterances:
        recording, supervision = create_lhotse_records(root, utterance)
        append_json_record(directory / f"mine_recordings_{utterance.set}.jsonl.gz", recording)
        append_json_record(directory / f"mine_supervisions_{utterance.set}.jsonl.gz", supervision)
    return CorpusConfig(format="manifest", path=str(directory))


def write_lhotse_cuts(root, utterances):
    for utterance in utterances:
        recording, supervision = create_lhotse_records(root, utterance)
        half_start = supervision["start"] / 2
        cut = {
            "id": "c",
            "start": half_start,
            "duration": 0.75,
            "channel": 1,
            "type": "MonoCut",
            "supervisions": [supervision | {"start": half_start}],
            "recording": recording,
        }
        append_json_record(root / f"cuts_{utterance.set}.jsonl", cut)
    return CorpusConfig(format="manifest", path=str(root))


def write_manifest_per_speaker(root, utterances):
    for utterance in utterances:
        directory = root / utterance.speaker
        write_audio(directory / f"a/{utterance.id}.wav", generate_samples(utterance))
        escaped_text = utterance.text.replace('"', '""')
        line = f'a/{utterance.id}.wav,{utterance.speaker},"{escaped_text}"\n'
        append_text(directory / "list.csv", line, header="wav_filename,speaker,transcript\n")
    paths = tuple(str(root / speaker / "list.csv") for speaker in "1234")
    return CorpusConfig(
        format="manifest", train_paths=paths[:2], dev_paths=paths[2:3], test_paths=paths[3:]
    )


def write_pooled_corpora(root, utterances):
    main_utterances = [utterance for utterance in utterances if utterance.speaker != "2"]
    other_utterances = [utterance for utterance in utterances if utterance.speaker == "2"]
    main_config = write_kaldi_corpus(root / "main", main_utterances)
    other_config = write_librispeech_corpus(root / "other", other_utterances)
    additional_corpus = AdditionalCorpusConfig.from_config(other_config, name="")
    return replace(main_config, additional_corpora=(additional_corpus,))


# Each writes utterances below a root directory, and returns the config that reads them.
SINGLE_PATH_WRITERS = [
    write_directory_corpus,
    write_librispeech_corpus,
    write_kaldi_corpus,
    write_common_voice_corpus,
    write_nemo_corpus,
    write_lhotse_supervisions,
    write_lhotse_cuts,
]
CORPUS_WRITERS = [*SINGLE_PATH_WRITERS, write_manifest_per_speaker, write_pooled_corpora]


@pytest.fixture
def corpus_root(tmp_path):
    """A path with characters that shells and format strings interpret."""
    return tmp_path / 'd\'é {x} "y"'


@pytest.mark.parametrize("write_corpus", CORPUS_WRITERS)
def test_every_layout_gives_the_same_utterances_and_features(corpus_root, write_corpus):
    config = write_corpus(corpus_root, UTTERANCES)
    corpus = read_corpus(config)
    assert not corpus.errors
    result = measure_utterances(corpus.utterances, config)
    assert not result.rejected
    assert result.audio_summary == {"sample_rate": SAMPLE_RATE}
    extractor = SpectralExtractor(FeatureConfig(sample_rate=SAMPLE_RATE))
    for actual, expected in zip(result.accepted, UTTERANCES, strict=True):
        assert actual.id == expected.id
        assert actual.speaker == expected.speaker
        assert actual.set == expected.set
        assert actual.text == expected.text
        assert actual.duration == 0.5
        features, _ = extract_checked_features(actual, get_audio_directory(config), extractor)
        expected_features = extractor.extract(generate_samples(expected), expected.id)
        np.testing.assert_array_equal(features, expected_features)


def test_additional_corpus_gets_prefixed_ids_and_speakers(corpus_root):
    config = write_librispeech_corpus(corpus_root / "a", UTTERANCES)
    write_librispeech_corpus(corpus_root / "b", UTTERANCES)
    additional_corpus = AdditionalCorpusConfig(
        format="librispeech", train_paths=(str(corpus_root / "b/LibriSpeech/dev-clean"),)
    )
    utterances = read_corpus(replace(config, additional_corpora=(additional_corpus,))).utterances
    assert len(utterances) == 10
    last = utterances[-1]
    assert (last.id, last.speaker, last.set) == ("dev-clean-3-7-1", "dev-clean-3", "train")
    assert (corpus_root / "a" / last.audio).resolve().is_relative_to(corpus_root / "b")


def test_directory_reader_maps_tiers_to_speakers_and_records_invalid_files(tmp_path):
    grid = Textgrid(0, 9)
    grid.addTier(IntervalTier("Ann", [(0, 1, "hello"), (4, 5, "well")], 0, 9))
    grid.addTier(IntervalTier("Bo", [(0, 2, "hi")], 0, 9))
    grid.save(str(tmp_path / "talk.TextGrid"), "long_textgrid", True)
    for name in "talk.wav", "README.txt":
        append_text(tmp_path / name, "x")
    for name in "a.wav", "a.lab", "b.lab", "c.wav", "c.TextGrid", "._a.wav":
        append_text(tmp_path / "s" / name, "x")
    (tmp_path / "s/loop").symlink_to(tmp_path)
    corpus = read_corpus(CorpusConfig(format="folder", path=str(tmp_path)))
    assert [
        (utterance.id, utterance.speaker, utterance.start, utterance.end, utterance.text)
        for utterance in corpus.utterances
    ] == [
        ("a", "s", 0, None, "x"),
        ("b", "s", 0, None, "x"),
        ("c", "s", 0, None, ""),
        ("talk-00000000-Ann", "Ann", 0, 1, "hello"),
        ("talk-00000000-Bo", "Bo", 0, 2, "hi"),
        ("talk-00004000", "Ann", 4, 5, "well"),
    ]
    assert "No recording" in corpus.errors["b"].message
    assert "not a valid TextGrid" in corpus.errors["c"].message


def test_read_corpus_rejects_duplicate_ids_and_train_test_overlap(tmp_path):
    rows = [
        "t,test,a,2,4",
        "u,train,./a,3,5",
        "v,train,a,3.9,6",  # Its overlap with t is within the tolerance.
        "w,train,a,,",
        "x,dev,b,,",
        "t,test,c,,",
        "x,dev,b,,",
    ]
    path = tmp_path / "manifest"
    path.write_text("id,set,audio,start,end,text\n" + "".join(f"{row},yes\n" for row in rows))
    corpus = read_corpus(CorpusConfig(format="manifest", path=str(path)))
    assert {utterance_id: error.kind for utterance_id, error in corpus.errors.items()} == {
        "u": "shared audio",
        "w": "shared audio",
        "t~5": "duplicate",
        "x~6": "duplicate",
    }
    assert corpus.errors["t~5"].message.endswith(f"{path}:2. Make ids unique.")
    assert corpus.source_locations["t~5"] == f"{path}:7"
    duplicates = [utterance for utterance in corpus.utterances if "~" in utterance.id]
    assert [utterance.text for utterance in duplicates] == ["yes", ""]


def corrupt_bytes(data, rng):
    """Make one to three random insertions, deletions or replacements."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        copied_bytes = data[rng.randrange(len(data) + 1) :][:20]
        replacement = rng.choice([*CORRUPTION_TOKENS, copied_bytes])
        end = start + rng.choice([0, 1, 1, 3, 9, 999])
        data = data[:start] + replacement + data[end:]
    return data


def corrupt_file(path, rng):
    data = path.read_bytes()
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(corrupt_bytes(gzip.decompress(data), rng)))
    else:
        path.write_bytes(corrupt_bytes(data, rng))


@pytest.mark.parametrize("write_corpus", SINGLE_PATH_WRITERS)
def test_corrupted_corpus_gives_utterances_or_an_input_error(corpus_root, write_corpus):
    config = write_corpus(corpus_root, UTTERANCES)
    metadata_paths = [
        path
        for path in sorted(corpus_root.rglob("*"))
        if path.is_file() and path.suffix.lower() not in (".wav", ".flac")
    ]
    rng = random.Random(0)
    trial_count = 250
    readable_count = 0
    detected_count = 0
    for path in rng.choices(metadata_paths, k=trial_count):
        original_data = path.read_bytes()
        corrupt_file(path, rng)
        try:
            corpus = read_corpus(config)
        except InputError as error:
            assert str(error).startswith(str(corpus_root))
            detected_count += 1
        else:
            valid_utterances = [
                utterance for utterance in corpus.utterances if utterance.id not in corpus.errors
            ]
            result = measure_utterances(valid_utterances, config)
            # No file describes more than one set, so the other sets' utterances remain.
            assert len(result.accepted) >= len(UTTERANCES) // 2
            assert all(utterance.duration > 0 for utterance in result.accepted)
            readable_count += 1
            if corpus.errors or result.rejected:
                detected_count += 1
        path.write_bytes(original_data)
    assert readable_count >= trial_count // 25
    assert detected_count >= trial_count // 25


@pytest.mark.parametrize(
    ("read_file", "text"),
    [
        (Lexicon.read, ";;; A\nA 0.5 AH\nA(2)\tEY # b\nIT'S  IH T S\n"),
        (Lexicon.read, 'word,phones\nA,AH\n"B",B IY\nC,S IY\n'),
        (read_arpa, ARPA),
        (lambda path: read_ranges([path]), "a 0 1 10 40 3\nb 1 2 007 5 0\n"),
        (lambda path: read_trials(path, UTTERANCES), "1-7-0 1-7-1 target\n1-7-0 2-7-0 nontarget\n"),
        (lambda path: read_trials(path, UTTERANCES), "1,1-7-0,1-7-1\n0,2,1-7-1\n"),
    ],
)
def test_corrupted_file_gives_a_result_or_an_input_error(tmp_path, read_file, text):
    path = tmp_path / "file"
    rng = random.Random(0)
    trial_count = 600
    error_count = 0
    for _ in range(trial_count):
        path.write_bytes(corrupt_bytes(text.encode(), rng))
        try:
            read_file(path)
        except InputError as error:
            error_count += 1
            assert str(error).startswith(str(path))
    assert 0 < error_count < trial_count


def test_lexicon_reader_rejects_an_overlong_line(tmp_path):
    (tmp_path / "lexicon").write_text("a b\n" + "c " * 9_000_000)
    with pytest.raises(InputError, match="lexicon:2: the line has over"):
        Lexicon.read(tmp_path / "lexicon")


def test_directory_reader_rejects_a_file_name_that_is_not_utf8(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.wav")).write_text("x")
    with pytest.raises(InputError, match="is not UTF-8"):
        read_corpus(CorpusConfig(format="folder", path=str(tmp_path)))
