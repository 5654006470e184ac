"""Lexicon parsing, text normalization and graphemic lexicons."""

import pytest

from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError


def read_lexicon_text(directory, text):
    path = directory / "lexicon"
    path.write_bytes(text.encode())
    return Lexicon.read(path)


def create_lexicon(words):
    """Return a lexicon in which all `words` have the same pronunciation."""
    return Lexicon({word: {("x",): 1} for word in words})


@pytest.mark.parametrize(
    "text",
    [
        "A AH\nA EY\nIT'S IH T S",
        "\ufeff;;; CMUdict\r\nA  AH\r\n\r\nA(2)\tEY # the letter\r\nIT'S  IH T S \r\n",
        "A 1.0 AH\nA 1 EY\nIT'S\t1\t0.1\t1.0\t1.0\tIH T S\n",
        '"IPA"\t"note"\t"Word"\n"AH"\t"ok"\t"A"\nEY\t\tA\nIH T S\t\tIT\'S\n',
        "word,pronunciation\nA,AH\nA,EY\n,\nIT'S,IH T S\n",
        'My lexicon of English\nWord;Weight;Phones\n"A";1,0;"AH"\nA;1;EY\nIT\'S;1;IH;T;S\n',
        "word\tphones\nA\tAH\nA\tEY\nIT'S\tIH\tT\tS\n",
    ],
)
def test_lexicon_formats_give_the_same_entries(tmp_path, text):
    expected = {"A": {("AH",): 1, ("EY",): 1}, "IT'S": {("IH", "T", "S"): 1}}
    assert read_lexicon_text(tmp_path, text).entries == expected


def test_lexicon_write_and_load_round_trip(tmp_path):
    entries = {"#": {("1", "a"): 0.25}, "x(1)": {("SIL",): 1}, ";;;": {("0.5", "#", "b"): 1}}
    Lexicon(entries).write(tmp_path / "lexicon.txt")
    assert Lexicon.load(tmp_path / "lexicon.txt").entries == entries


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A AH\nB\n", ":2: 'B' has no phones"),
        ("A 1.5 AH", ":1: expected a probability .* got 1.5"),
        ("\n", "empty"),
    ],
)
def test_lexicon_errors_name_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_lexicon_text(tmp_path, text)


def test_normalize_words_ignores_case_and_punctuation():
    lexicon = create_lexicon(["IT'S", "café", "ta", "ta:", "ta'", "US", "us"])
    tokens = ["<s>", "it’s,", "—", "CAFE\u0301!", "ta:", "TA'.", "“ta”", "us", "US", "new."]
    expected = ["IT'S", "café", "ta:", "ta'", "ta", "us", "US", "new"]
    assert lexicon.normalize_words(tokens) == expected
    assert lexicon.count_oov_words([tokens]) == [("new", 1)]


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("«ta:», (ta'!) ta?", "ta: ta' ta"),
        ("İYİ ıslak ISLAK", "iyi ıslak ıslak"),
        ("ΟΔΌΣ; ｆｉｎｅ ﬁne\u200b ¿fi\u00adne?", "οδός fine fine fine"),
        ("नमस्ते॥ مرحبا؛ 【你好】 ።", "नमस्ते مرحبا 你好"),
        ("it´s IT‘S fine,iyi fine—ta fine-new", "it's it's fine iyi fine ta fine-new"),
        ("[fine] & 3.5", "[fine] & 3.5"),
    ],
)
def test_normalize_words_handles_any_script(transcript, expected):
    words = "ta ta: ta' iyi ıslak οδός fine नमस्ते مرحبا 你好 it's 3 5"
    lexicon = create_lexicon(words.split())
    assert lexicon.normalize_words(transcript.split()) == expected.split()


def test_check_oov_rate_rejects_a_rate_above_one_half():
    lexicon = create_lexicon(["ta"])
    assert lexicon.check_oov_rate({"other": 1, "ta": 1}) == [("other", 1)]
    with pytest.raises(InputError, match=r"lacks most .* the OOV rate is 67%"):
        lexicon.check_oov_rate({"other": 2, "ta": 1})


def test_graphemic_lexicon_uses_letters_as_phones():
    lexicon = Lexicon.from_graphemes(["No,", "no", "no", "[noise]", "-", "it's"])
    assert lexicon.entries == {
        "[noise]": {("SPN",): 1},
        "it's": {("i", "t", "s"): 1},
        "no": {("n", "o"): 1},
    }
    extended_lexicon = lexicon.extend_graphemic(["<s>", "son", "NO", "zoo"])
    assert set(extended_lexicon.entries) == {*lexicon.entries, "son"}
