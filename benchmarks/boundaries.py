"""Compare word boundaries and run time with the Montreal Forced Aligner's, on synthetic speech.

Both aligners train on the same speakers and lexicon, on one core, then align the dev and test
speakers. Times cover both steps and are those of whole processes, including start-up. MFA idles
between its steps, so CPU seconds are the stricter comparison.

Each word has two boundaries. An error is positive when the aligner is late. A word that was not
aligned is outside every tolerance, and is excluded from the means.

Needs Flite and GNU time (Debian: flite, time) and MFA (conda-forge: montreal-forced-aligner).
"""

import argparse
import csv
import os
import shlex
import shutil
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from flite import (
    HELD_OUT_SETS,
    SPEAKER_COUNTS,
    Interval,
    WordsByRecording,
    read_ctm,
    synthesize_corpus,
    write_ctm,
)
from measure import Experiment, Shell, Usage
from senone.audio.reader import read_audio_header
from senone.experiment.result_paths import fill_path
from senone.formats import read_json, read_tsv, write_json
from senone.utils.types import Float64Array
from tables import format_row

TOLERANCES_MS = [10, 20, 50]
SYSTEMS = {
    "mono": {"kind": "mono"},
    "tri": {"kind": "tri", "align_with": "mono"},
    "lda": {"kind": "lda", "align_with": "tri"},
    "sat": {"kind": "sat", "align_with": "lda"},
}
_USAGE_FILENAME = "cost.json"


def read_mfa_words(path: Path) -> list[Interval]:
    with open(path, newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Type"] == "words"]
    return [Interval(row["Label"], float(row["Begin"]), float(row["End"])) for row in rows]


def run_mfa(directory: Path, corpus_directory: Path, binary_directory: Path) -> Usage:
    """Train MFA's default recipe, align the held-out speakers, and write a CTM for each set."""
    shutil.rmtree(directory, ignore_errors=True)
    shell = Shell(directory)
    shell.environment["MFA_ROOT_DIR"] = str(directory / "root")
    shell.environment["PATH"] = f"{binary_directory}:{os.environ['PATH']}"
    corpus = shlex.quote(str(corpus_directory))
    # With SQLite, MFA's default, no database server runs outside the processes that are timed.
    options = "--num_jobs 1 --no_use_postgres"
    usage = shell.measure_once(
        shell.run,
        f"mfa train {corpus}/train {corpus}/lexicon.txt model.zip {options}",
        f"mfa align {corpus}/held_out {corpus}/lexicon.txt model.zip aligned "
        f"--output_format csv {options}",
    )
    for set_name in HELD_OUT_SETS:
        table_paths = sorted(directory.glob(f"aligned/{set_name}*/*.csv"))
        words_by_recording = {path.stem: read_mfa_words(path) for path in table_paths}
        write_ctm(directory / f"{set_name}.ctm", words_by_recording)
    return usage


def run_senone(directory: Path, corpus_directory: Path) -> Usage:
    """Train the GMM systems, align the held-out speakers, and write a CTM for each set."""
    shutil.rmtree(directory, ignore_errors=True)
    settings = {
        "corpus": {"format": "manifest", "path": corpus_directory / "corpus.tsv"},
        "lexicon": corpus_directory / "lexicon.txt",
        "systems": SYSTEMS,
    }
    experiment = Experiment(directory, settings)
    ctm_paths = [
        fill_path(experiment.paths.word_ctm, system="sat", set=set_name)
        for set_name in HELD_OUT_SETS
    ]
    usage = experiment.measure_once(experiment.build_targets, *ctm_paths)
    for ctm_path in ctm_paths:
        shutil.copy(ctm_path, directory)
    return usage


def compute_errors_ms(reference: WordsByRecording, hypothesis: WordsByRecording) -> Float64Array:
    """Return the [words, 2] errors at each reference word's start and end. NaN is a missed word."""
    recording_errors = []
    for recording, reference_words in reference.items():
        aligned_words = sorted(hypothesis.get(recording, []), key=lambda word: word.start)
        matcher = SequenceMatcher(
            a=[word.label.lower() for word in reference_words],
            b=[word.label.lower() for word in aligned_words],
            autojunk=False,
        )
        errors = np.full((len(reference_words), 2), np.nan)
        for reference_index, aligned_index, match_length in matcher.get_matching_blocks():
            for offset in range(match_length):
                expected = reference_words[reference_index + offset]
                actual = aligned_words[aligned_index + offset]
                start_error = actual.start - expected.start
                end_error = actual.end - expected.end
                errors[reference_index + offset] = start_error, end_error
        recording_errors.append(errors)
    errors_ms: Float64Array = 1000 * np.concatenate(recording_errors)
    return errors_ms.round(6)  # Rounding keeps an error that equals a tolerance within it.


def format_error_cells(errors_ms: Float64Array) -> list[str]:
    missed_count = np.isnan(errors_ms[:, 0]).sum()
    absolute_errors = abs(errors_ms)
    return [
        f"{missed_count} of {len(errors_ms)}",
        f"{np.nanmean(absolute_errors):.1f} ms",
        f"{np.nanmean(errors_ms):+.1f} ms",
        *(f"{np.mean(absolute_errors <= tolerance):.1%}" for tolerance in TOLERANCES_MS),
    ]


def print_corpus_size(corpus_directory: Path) -> None:
    rows = list(read_tsv(corpus_directory / "corpus.tsv"))
    for set_name, speaker_count in SPEAKER_COUNTS.items():
        durations = [
            read_audio_header(corpus_directory / row["audio"]).duration_seconds
            for row in rows
            if row["set"] == set_name
        ]
        print(
            f"{set_name}: {speaker_count} speakers, {len(durations)} utterances, "
            f"{sum(durations) / 60:.1f} min"
        )


def print_results(directory: Path, corpus_directory: Path) -> None:
    """Print a table with a row for each held-out set of each aligner that has finished."""
    columns = ["Aligner", "Set", "CPU s", "Wall s", "Words missed", "Mean absolute", "Mean signed"]
    columns += [f"Within {tolerance} ms" for tolerance in TOLERANCES_MS]
    print(f"\n{format_row(columns)}")
    print("|---|---|" + "--:|" * (len(columns) - 2))
    for usage_path in sorted(directory.glob(f"*/{_USAGE_FILENAME}")):
        aligner_directory = usage_path.parent
        usage = Usage(*read_json(usage_path))
        time_cells = [f"{usage.cpu_seconds:.1f}", f"{usage.wall_seconds:.1f}"]
        for set_name in HELD_OUT_SETS:
            reference = read_ctm(corpus_directory / f"{set_name}.ctm")
            hypothesis = read_ctm(aligner_directory / f"{set_name}.ctm")
            error_cells = format_error_cells(compute_errors_ms(reference, hypothesis))
            print(format_row([aligner_directory.name, set_name, *time_cells, *error_cells]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="English, one per line; digits are ignored")
    parser.add_argument("--mfa", default="mfa", help="the executable, in its conda environment")
    parser.add_argument("--minutes", type=float, default=30, help="of audio, in all three sets")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--folder",
        dest="directory",
        type=Path,
        help="keep all files in this directory, and reuse any corpus in it",
    )
    parser.add_argument(
        "--only", choices=["mfa", "senone"], help="keep the other aligner's results"
    )
    parser.add_argument(
        "--warm-up", action="store_true", help="compile senone's kernels in an untimed run"
    )
    arguments = parser.parse_args()
    mfa_path = None
    if arguments.only != "senone":
        mfa_path = shutil.which(arguments.mfa)
        if mfa_path is None:
            parser.error(f"{arguments.mfa}: there is no such program. Give MFA's path with --mfa.")
    # Even with one job, MFA runs a worker in addition to its main process.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.directory or Path(temporary_directory)).resolve()
        corpus_directory = directory / "corpus"
        if not (corpus_directory / "corpus.tsv").exists():
            if any(directory.glob("*")):
                parser.error(
                    f"{directory}: has files, but no finished corpus. Name an empty directory."
                )
            synthesize_corpus(
                corpus_directory, arguments.sentences, arguments.minutes, arguments.seed
            )
        if mfa_path is not None:
            usage = run_mfa(directory / "mfa", corpus_directory, Path(mfa_path).resolve().parent)
            write_json(directory / "mfa" / _USAGE_FILENAME, usage)
        if arguments.only != "mfa":
            if arguments.warm_up:
                run_senone(directory / "senone", corpus_directory)
            usage = run_senone(directory / "senone", corpus_directory)
            write_json(directory / "senone" / _USAGE_FILENAME, usage)
        print_corpus_size(corpus_directory)
        print_results(directory, corpus_directory)


if __name__ == "__main__":
    main()
