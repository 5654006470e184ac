"""The corpus listing: tables that the main process writes, so that no job parses users' files."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from senone.corpus.loading import Corpus
from senone.corpus.utterance import (
    SETS,
    TRANSCRIPT_COLUMNS,
    UTTERANCE_COLUMNS,
    Utterance,
    UtteranceError,
    stream_utterances,
)
from senone.formats import PathLike
from senone.formats.tsv import read_tsv, read_tsv_cells

# The stored table and column names. Each set's transcripts are in a table of the set's name.
_AUDIO_TABLE = "audio"
_SOURCE_LOCATION_TABLE = "places"
_SOURCE_LOCATION_COLUMNS = ("id", "speaker", "set", "audio", "where", "kind", "fault")
_SET_ORIGIN_TABLE = "origins"
_SET_ORIGIN_COLUMNS = ("set", "origin")
_NO_ERROR = UtteranceError("", "")


class ListingRow(NamedTuple):
    """Where the corpus defines an utterance. The error fields are empty if it is valid."""

    id: str
    speaker: str
    set: str
    audio: str
    source_location: str
    error_kind: str
    error: str


class CorpusListing:
    """Reads the tables from `format_listing_tables`, which are stored in `directory`."""

    def __init__(self, directory: PathLike) -> None:
        self._directory = Path(directory)

    def get_table_path(self, table_name: str) -> Path:
        return self._directory / f"{table_name}.tsv"

    def iter_valid_utterances(self) -> Iterator[Utterance]:
        """Yield the utterances that have no error, without their text."""
        return stream_utterances(self.get_table_path(_AUDIO_TABLE))

    def iter_source_locations(self) -> Iterator[ListingRow]:
        """Yield a row for every utterance, valid or not."""
        return map(ListingRow._make, read_tsv_cells(self.get_table_path(_SOURCE_LOCATION_TABLE)))

    def read_set_origins(self) -> dict[str, str]:
        rows = read_tsv(self.get_table_path(_SET_ORIGIN_TABLE))
        return {row["set"]: row["origin"] for row in rows}


def format_listing_tables(corpus: Corpus) -> dict[str, str]:
    """Return the TSV text of each table of the listing, by table name.

    The audio table has no text, so that audio and transcripts are fingerprinted separately.
    """
    text_index = UTTERANCE_COLUMNS.index("text")
    audio_rows = (
        (*utterance[:text_index], "", *utterance[text_index + 1 :])
        for utterance in corpus.utterances
        if utterance.id not in corpus.errors
    )
    source_location_rows = (
        (
            utterance.id,
            utterance.speaker,
            utterance.set,
            utterance.audio,
            corpus.source_locations[utterance.id],
            *corpus.errors.get(utterance.id, _NO_ERROR),
        )
        for utterance in corpus.utterances
    )
    tables = {
        _AUDIO_TABLE: _format_tsv(UTTERANCE_COLUMNS, audio_rows),
        _SOURCE_LOCATION_TABLE: _format_tsv(_SOURCE_LOCATION_COLUMNS, source_location_rows),
    }
    for set_name in SETS:
        tables[set_name] = _format_tsv(TRANSCRIPT_COLUMNS, _iter_transcripts(corpus, set_name))
    tables[_SET_ORIGIN_TABLE] = _format_tsv(_SET_ORIGIN_COLUMNS, sorted(corpus.set_origins.items()))
    return tables


def _iter_transcripts(corpus: Corpus, set_name: str) -> Iterator[tuple[str, str]]:
    """Yield ids and text. Dev and test keep empty and invalid utterances as references."""
    for utterance in corpus.utterances:
        if utterance.set != set_name:
            continue
        if set_name != "train" or (utterance.text and utterance.id not in corpus.errors):
            yield utterance.id, utterance.text


def _format_tsv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(rows)
    return buffer.getvalue()
