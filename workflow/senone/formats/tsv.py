"""senone's TSV files: UTF-8, with a header row, and with cells quoted as in CSV."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

from senone.formats.files import PathLike, open_atomic

csv.field_size_limit(2**31 - 1)  # The transcript of a long recording is one cell.


@contextmanager
def open_tsv_writer(path: PathLike, columns: Sequence[str]) -> Iterator[Callable[..., object]]:
    """Write the header `columns`, and yield a function `write_row(*cells)`."""
    with open_atomic(path, text=True) as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(columns)
        yield lambda *cells: writer.writerow(cells)


def write_tsv(path: PathLike, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with open_tsv_writer(path, columns) as write_row:
        for row in rows:
            write_row(*row)


def read_tsv(*paths: PathLike) -> Iterator[dict[str, str]]:
    """Yield the rows of each file in turn, keyed by column name. Every cell is a string."""
    for path in paths:
        with open(path, encoding="utf-8", newline="") as file:
            yield from csv.DictReader(file, delimiter="\t")


def read_tsv_cells(*paths: PathLike) -> Iterator[list[str]]:
    """Yield the rows after each header as lists, which is several times faster than `read_tsv`."""
    for path in paths:
        with open(path, encoding="utf-8", newline="") as file:
            yield from islice(csv.reader(file, delimiter="\t"), 1, None)


def write_rejection_reasons(path: PathLike, reasons: Mapping[str, str]) -> None:
    """Write the `id` and `reason` of each rejected utterance, sorted by id."""
    write_tsv(path, ["id", "reason"], sorted(reasons.items()))


def read_rejection_reasons(*paths: PathLike) -> dict[str, str]:
    """Return the reason for each utterance id in files from `write_rejection_reasons`."""
    return {row["id"]: row["reason"] for row in read_tsv(*paths)}
