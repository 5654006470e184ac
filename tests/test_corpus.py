"""Manifest, TIDIGITS and Sphinx parsing, held-out splits and sharding."""

import json
from collections import Counter

import numpy as np
import pytest

from senone.config.corpus import CorpusConfig
from senone.corpus import Utterance, read_corpus, read_utterances
from senone.corpus.sharding import SpeakerGrouper, read_shard, read_speaker_groups
from senone.corpus.utterance import write_utterances
from senone.utils.errors import InputError

CSV_MANIFEST = """id,speaker,set,audio,start,end,text
007,NA,train,a.wav,0.5,1.5,"yes, ""sir"" no"
NULL,é,dev,sub/b.wav,,,café
1.10,x,test,c.wav,,,two words
"""
TSV_MANIFEST = "\n".join(
    [
        "id\tspeaker\tset\taudio\tstart\tend\ttext",
        '007\tNA\ttrain\ta.wav\t0.5\t1.5\tyes, "sir" no',
        "NULL\té\tdev\tsub/b.wav\t\t\tcafé",
        "1.10\tx\ttest\tc.wav\t\t\ttwo words",
    ]
)
EXPECTED_UTTERANCES = [
    Utterance("007", "NA", "train", "a.wav", None, 0.5, 1.5, 'yes, "sir" no'),
    Utterance("1.10", "x", "test", "c.wav", text="two words"),
    Utterance("NULL", "é", "dev", "sub/b.wav", text="café"),
]
JSON_RECORDS = [utterance._asdict() for utterance in EXPECTED_UTTERANCES]
MANIFEST_VARIANTS = {
    "csv": CSV_MANIFEST,
    "bom_and_crlf": "\ufeff" + CSV_MANIFEST.replace("\n", "\r\n"),
    "title_and_empty_rows": (
        "My corpus, 2026\n\n" + CSV_MANIFEST.replace("\nNULL", "\n,,,,,,\n\nNULL")
    ),
    "mixed_case": (
        CSV_MANIFEST.replace("id,speaker,set,audio", "ID, Speaker ,Set,AUDIO").replace(
            "dev", "Validation"
        )
    ),
    "decimal_comma": CSV_MANIFEST.replace(",", ";").replace("yes;", "yes,").replace(".5", ",5"),
    "backslash_and_line_break": (
        CSV_MANIFEST.replace("sub/", "sub\\").replace("two words", '"two\n words "')
    ),
    "column_aliases": CSV_MANIFEST.replace(
        "speaker,set,audio,start,end", "Speaker ID,split,file,offset,duration"
    ).replace("1.5", "1"),
    "tsv": TSV_MANIFEST,
    "quoted_tsv": TSV_MANIFEST.replace('yes, "sir" no', '"yes, ""sir"" no"'),
    "json_array": json.dumps(JSON_RECORDS, indent=1),
    "json_lines_with_numeric_id": (
        "\n".join(map(json.dumps, JSON_RECORDS)).replace('"1.10"', "1.10")
    ),
}


def read_corpus_at(path, corpus_format):
    return read_corpus(CorpusConfig(format=corpus_format, path=str(path)))


def read_manifest_text(directory, text):
    path = directory / "m.csv"
    path.write_bytes(text.encode())
    return read_corpus_at(path, "manifest")


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_variants_give_the_same_utterances(tmp_path, variant):
    corpus = read_manifest_text(tmp_path, MANIFEST_VARIANTS[variant])
    assert corpus.utterances == EXPECTED_UTTERANCES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("two words", "two, words", r"m.csv:4: the row has 8 cells"),
        ("café", '"café', r"m.csv:3: a double quote"),
        ("dev", "holdout", r"m.csv:3: .*train, dev or test"),
        ("0.5", "0:30", r"m.csv:2: start is '0:30'"),
        ("1.5", "nan", r"m.csv:2: end is 'nan'"),
        ("0.5,1.5,", "x,1.5,a\n1,2,3,b.wav,,,", r"m.csv:2: start is 'x'.*\n.*m.csv:3: the set"),
        ("audio", "sound", r"no header names"),
        ("c.wav", "", r"m.csv:4: `audio` is empty"),
        ("train", "dev", r"no training utterances"),
    ],
)
def test_manifest_errors_name_the_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_manifest_text(tmp_path, CSV_MANIFEST.replace(old, new))


def test_tsv_manifest_quotes_do_not_span_rows(tmp_path):
    corpus = read_manifest_text(tmp_path, 'audio\ttext\na.wav\t"one\nb.wav\ttwo"\nc.wav\tthree\n')
    assert [utterance.text for utterance in corpus.utterances] == ['"one', 'two"', "three"]


def test_generated_utterance_ids_are_unique(tmp_path):
    text = "audio,start,text\nx/a.wav,,1\ny/a.wav,,2\nb c.wav,1.5,3\nb c.wav,2,4\n"
    utterance_ids = [utterance.id for utterance in read_manifest_text(tmp_path, text).utterances]
    assert utterance_ids == ["b_c-00001500", "b_c-00002000", "x-a", "y-a"]


def test_tidigits_reader_accepts_upper_case_and_nested_directories(tmp_path):
    root = tmp_path / "data/adults"
    for relative_path in (
        "TRAIN/MAN/AE/3Z9OA.WAV",
        "TRAIN/MAN/AE/1B.WAV",
        "TEST/GIRL/JW/8A.WAV",
        "TEST/GIRL/JW/._8A.WAV",
    ):
        (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (root / relative_path).touch()
    utterances = read_corpus_at(tmp_path, "tidigits").utterances
    assert {utterance.id: utterance.text for utterance in utterances} == {
        "ae-man-1b": "ONE",
        "ae-man-3z9oa": "THREE ZERO NINE OH",
        "jw-girl-8a": "EIGHT",
    }
    (root / "TEST/GIRL/JW/8x.wav").touch()
    with pytest.raises(InputError, match=r"8x\.wav"):
        read_corpus_at(tmp_path, "tidigits")


def test_sphinx_reader_matches_transcripts_by_file_id(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/x_train.fileids").write_text("s1/a\r\n\r\ns1/b\r\ns2\\c\r\n")
    transcription_path = tmp_path / "etc/x_train.transcription"
    transcription_path.write_text("<s> C(2) <sil> D </s> (c)\n<s> A </s> (a)\nB (s1/b)\n")
    utterances = read_corpus_at(tmp_path, "sphinx").utterances
    assert [(utterance.id, utterance.speaker, utterance.text) for utterance in utterances] == [
        ("a", "s1", "A"),
        ("b", "s1", "B"),
        ("c", "s2", "C D"),
    ]
    transcription_path.write_text("A (a)\n")
    with pytest.raises(InputError, match=r"x_train.fileids:3: .*\(b\)"):
        read_corpus_at(tmp_path, "sphinx")


def test_an4_keeps_its_test_set_and_gets_a_speaker_disjoint_dev_set(an4):
    utterances = read_corpus_at(an4, "sphinx").utterances
    set_sizes = Counter(utterance.set for utterance in utterances)
    assert set_sizes["train"] + set_sizes["dev"] == 948
    assert set_sizes["test"] == 130
    assert 80 < set_sizes["dev"] < 120
    test_texts = [utterance.text for utterance in utterances if utterance.set == "test"]
    assert sum(len(text.split()) for text in test_texts) == 773
    speaker_set_pairs = {(utterance.speaker, utterance.set) for utterance in utterances}
    assert len(speaker_set_pairs) == len({utterance.speaker for utterance in utterances})


@pytest.mark.parametrize(
    ("utterances_per_speaker", "split_unit"),
    [([10] * 20, "speaker"), ([100, 100], "utterance"), ([170] + [5] * 6, "speaker")],
)
def test_missing_sets_are_split_off_regardless_of_row_order(
    tmp_path, utterances_per_speaker, split_unit
):
    header = "audio,speaker,text"
    lines = [
        f"{speaker}-{index}.wav,s{speaker},x"
        for speaker, utterance_count in enumerate(utterances_per_speaker)
        for index in range(utterance_count)
    ]
    corpus = read_manifest_text(tmp_path, "\n".join([header, *lines]))
    assert corpus.set_origins["test"] == f"cut from train by {split_unit}"
    assert corpus.set_origins["dev"] == f"cut from train by {split_unit}"
    assert 160 <= sum(utterance.set == "train" for utterance in corpus.utterances) <= 180
    reversed_corpus = read_manifest_text(tmp_path, "\n".join([header, *reversed(lines)]))
    assert reversed_corpus.utterances == corpus.utterances
    assert reversed_corpus.set_origins == corpus.set_origins


def test_utterance_table_keeps_its_released_columns(tmp_path):
    utterance = Utterance("u", "s", "dev", "a.wav", 1, 0.5, 2.0, "a b", "r", 1.1, 7)
    path = tmp_path / "utterances.tsv"
    write_utterances(path, [utterance])
    assert path.read_text() == (
        "id\tspeaker\tset\taudio\tchannel\tstart\tend\ttext\trecording\tspeed\tgroup\n"
        "u\ts\tdev\ta.wav\t1\t0.5\t2.0\ta b\tr\t1.1\t7\n"
    )
    assert read_utterances(path) == [utterance]


def sum_durations(utterances):
    return sum(utterance.duration for utterance in utterances)


@pytest.mark.parametrize("shard_count", [1, 7, 150])
def test_shards_are_balanced_and_hold_whole_speaker_groups(tmp_path, shard_count):
    durations = np.random.default_rng(0).uniform(1, 19, 3000)
    utterances = [
        Utterance(
            id=f"{index:04}",
            speaker=str(min(index // 20, 70)),
            set="train" if index % 5 else "test",
            audio="",
            end=duration,
        )
        for index, duration in enumerate(durations)
    ]
    utterances = list(SpeakerGrouper(utterances).assign_groups(utterances))
    utterances_by_id = {utterance.id: utterance for utterance in utterances}
    path = tmp_path / "utterances.tsv"
    write_utterances(path, utterances)

    shards = [set(read_shard(path, index + 1, shard_count)) for index in range(shard_count)]
    assert sorted(utterance for shard in shards for utterance in shard) == utterances
    assert max(map(sum_durations, shards)) < durations.sum() / shard_count + 1240
    for group_ids in read_speaker_groups(path, utterances_by_id):
        group = {utterances_by_id[utterance_id] for utterance_id in group_ids}
        assert sum_durations(group) < 620
        assert len({(utterance.speaker, utterance.set) for utterance in group}) == 1
        assert any(group <= shard for shard in shards)
