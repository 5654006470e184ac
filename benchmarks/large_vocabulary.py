"""Build and search a large decoding graph with Kaldi and senone, for a Kaldi data directory.

The lexicon and the text are extended with synthetic words and sentences, to 20,000 words and a
million n-grams. A few speakers of dev and test are decoded, as decoding.py describes.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator

from decoding import compare_graph_and_search
from kaldi import Kaldi
from measure import Experiment
from senone.corpus import Utterance
from senone.lm.arpa import write_arpa
from senone.lm.kneser_ney import estimate_kneser_ney
from senone.text.lexicon import Lexicon
from tables import format_table
from task import read_split_corpus, write_manifest

SYSTEMS = {
    "mono": {"kind": "mono"},
    "tri": {"kind": "tri", "align_with": "mono", "learn_pronunciations": False},
}
_SPEAKERS_PER_HELD_OUT_SET = 3
_VOCABULARY_SIZE = 20_000
_SYNTHETIC_TOKEN_COUNT = 820_000
_REAL_TEXT_REPEAT_COUNT = 5
_BIGRAM_REPEAT_PROBABILITY = 0.5
_SENTENCE_END_PROBABILITY = 0.1
_BOUNDARY = ""  # The start or end of a pronunciation or a sentence.


def extend_lexicon(lexicon: Lexicon, vocabulary_size: int, rng: Generator) -> Lexicon:
    """Add words of 3 to 12 phones, sampled from the phone bigrams of the real words."""
    successors = defaultdict(list)
    for pronunciations in lexicon.entries.values():
        for pronunciation in pronunciations:
            for phone, successor in pairwise([_BOUNDARY, *pronunciation, _BOUNDARY]):
                successors[phone].append(successor)
    entries = dict(lexicon.entries)
    while len(entries) < vocabulary_size:
        phones = []
        phone = _sample_uniformly(successors[_BOUNDARY], rng)
        while phone != _BOUNDARY:
            phones.append(phone)
            phone = _sample_uniformly(successors[phone], rng)
        if 3 <= len(phones) <= 12:
            entries["-".join(phones)] = {tuple(phones): 1.0}
    return Lexicon(entries)


def extend_text(
    sentences: list[list[str]], lexicon: Lexicon, token_count: int, rng: Generator
) -> list[list[str]]:
    """Return the real sentences five times, each word alone, and `token_count` synthetic tokens.

    Half of those follow Zipf's law, in which the real text's most frequent words rank first. The
    other half repeat an earlier successor of the previous word.
    """
    word_counts = Counter(word for sentence in sentences for word in sentence)
    ranked_words = sorted(lexicon.entries, key=lambda word: -word_counts[word])
    zipf_weights = 1 / np.arange(3, len(ranked_words) + 3)
    ranks = rng.choice(len(ranked_words), token_count, p=zipf_weights / zipf_weights.sum())

    synthetic_sentences: list[list[str]] = [[]]
    successors: dict[str, list[str]] = defaultdict(list)
    for rank in ranks:
        sentence = synthetic_sentences[-1]
        previous_word = sentence[-1] if sentence else _BOUNDARY
        earlier_successors = successors[previous_word]
        if earlier_successors and rng.random() < _BIGRAM_REPEAT_PROBABILITY:
            word = _sample_uniformly(earlier_successors, rng)
        else:
            word = ranked_words[rank]
        earlier_successors.append(word)
        sentence.append(word)
        if rng.random() < _SENTENCE_END_PROBABILITY:
            synthetic_sentences.append([])
    single_words = [[word] for word in ranked_words]
    return sentences * _REAL_TEXT_REPEAT_COUNT + single_words + synthetic_sentences


def select_utterances(utterances: Sequence[Utterance], rng: Generator) -> list[Utterance]:
    """Return the training set, and a few random speakers of each of dev and test."""
    selected_speakers: set[str] = set()
    for set_name in "dev", "test":
        speakers = sorted({item.speaker for item in utterances if item.set == set_name})
        selected_speakers.update(rng.permutation(speakers)[:_SPEAKERS_PER_HELD_OUT_SET])
    return [item for item in utterances if item.set == "train" or item.speaker in selected_speakers]


def create_experiment(directory: Path, corpus_directory: Path, lexicon_path: Path) -> Experiment:
    rng = np.random.default_rng(0)
    utterances = select_utterances(read_split_corpus("kaldi", corpus_directory), rng)
    write_manifest(directory / "corpus.tsv", utterances)
    lexicon = extend_lexicon(Lexicon.read(lexicon_path), _VOCABULARY_SIZE, rng)
    lexicon.write(directory / "lexicon.txt")
    transcripts = [
        lexicon.normalize_words(item.text.split()) for item in utterances if item.set == "train"
    ]
    sentences = extend_text(transcripts, lexicon, _SYNTHETIC_TOKEN_COUNT, rng)
    write_arpa(directory / "lm.arpa", estimate_kneser_ney(sentences, 3))
    settings = {
        "corpus": {"format": "manifest", "path": "corpus.tsv"},
        "lexicon": "lexicon.txt",
        "lm": "lm.arpa",
        "systems": SYSTEMS,
    }
    return Experiment(directory, settings)


def _sample_uniformly(items: Sequence[str], rng: Generator) -> str:
    return items[int(rng.integers(len(items)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kaldi", type=Path, help="the directory of Kaldi's binaries")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("lexicon", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        experiment = create_experiment(directory, arguments.corpus.resolve(), arguments.lexicon)
        kaldi = Kaldi(directory / "kaldi", arguments.kaldi.resolve())
        comparisons = compare_graph_and_search(kaldi, experiment, lambda _utterance_id: True)
        print(format_table(list(comparisons)))


if __name__ == "__main__":
    main()
