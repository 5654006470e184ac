"""Corpora of every format as one table of utterances, with its validation, splits and shards."""

from senone.corpus.loading import read_corpus
from senone.corpus.utterance import SETS, Utterance, read_transcripts, read_utterances

__all__ = ["SETS", "Utterance", "read_corpus", "read_transcripts", "read_utterances"]
