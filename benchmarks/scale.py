"""Measure how each stage's time and memory grow with the corpus, and time a very long manifest.

AN4's recordings are listed repeatedly, under new utterance and speaker ids. The network is tiny,
and the same at both sizes, so that its figures are those of the loader.
"""

import argparse
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from measure import Experiment
from senone.corpus import SETS, Utterance
from senone.experiment.result_paths import fill_path
from senone.formats import write_tsv
from senone.utils.job_logs import JobLog, read_logs
from tables import format_row
from task import read_split_corpus, write_manifest

AN4_TRAINING_HOURS = 0.63
SYSTEMS = {
    "mono": {"kind": "mono"},
    "sat": {"kind": "sat", "align_with": "mono"},
    "dnn": {
        "kind": "frame",
        "align_with": "mono",
        "chunks": {"frames": 8},
        "epochs": 1,
        "layers": 1,
        "width": 32,
        "splice": 1,
        "batch_size": 4096,
    },
}
_TRAINING_COPIES_PER_HELD_OUT_COPY = 11
# These stages have a row for each system, or for each kind of features.
_ITEMIZED_STAGES = ("features", "train", "align", "decode")
_LINKS_PER_DIRECTORY = 1000
_UTTERANCES_PER_SPEAKER = 200


class StageUsage(NamedTuple):
    cpu_seconds: float  # Of all its jobs.
    peak_memory_mb: float  # Of its largest job.


def create_empty_experiment(directory: Path, settings: Mapping[str, Any]) -> Experiment:
    experiment = Experiment(directory, settings)
    shutil.rmtree(experiment.paths.root, ignore_errors=True)
    return experiment


def repeat_utterances(utterances: Iterable[Utterance], hours: float) -> Iterator[Utterance]:
    """Yield copies of AN4's utterances, of which those for training last about `hours`."""
    training_copy_count = round(hours / AN4_TRAINING_HOURS)
    held_out_copy_count = max(round(training_copy_count / _TRAINING_COPIES_PER_HELD_OUT_COPY), 1)
    for utterance in utterances:
        copy_count = training_copy_count if utterance.set == "train" else held_out_copy_count
        for index in range(copy_count):
            yield utterance._replace(
                id=f"{utterance.id}-{index}", speaker=f"{utterance.speaker}-{index}"
            )


def sum_usage_by_stage(logs: Iterable[JobLog]) -> dict[str, StageUsage]:
    usages_by_stage = defaultdict(list)
    for log in logs:
        if log.usage is None:
            continue
        stage = log.stage
        if stage in _ITEMIZED_STAGES:
            owner_name = re.split("[-.]", log.owner)[0]  # Without any hash and shard.
            stage = f"{stage} {owner_name}"
        usages_by_stage[stage].append(log.usage)
    return {
        stage: StageUsage(
            cpu_seconds=sum(usage.cpu_seconds for usage in usages),
            peak_memory_mb=max(usage.peak_memory_mb for usage in usages),
        )
        for stage, usages in usages_by_stage.items()
    }


def measure_stages(directory: Path, an4_directory: Path, hours: float) -> dict[str, StageUsage]:
    manifest_name = f"hours{hours:g}.tsv"
    utterances = read_split_corpus("sphinx", an4_directory)
    write_manifest(directory / manifest_name, repeat_utterances(utterances, hours))
    settings = {
        "corpus": {"format": "manifest", "path": manifest_name},
        "lexicon": an4_directory / "etc/an4.dic",
        "jobs": 2,
        "systems": SYSTEMS,
    }
    experiment = create_empty_experiment(directory, settings)
    experiment.build_targets()
    return sum_usage_by_stage(read_logs(Path(experiment.paths.log_directory)))


def write_long_manifest(path: Path, audio_path: Path, row_count: int) -> None:
    """Give each row a distinct audio path: one of 1,000 links, in one of 1,000 directories."""
    clip_directory = path.parent / "clips"
    clip_directory.mkdir()
    for index in range(_LINKS_PER_DIRECTORY):
        (clip_directory / f"{index}{audio_path.suffix}").symlink_to(audio_path)
        (path.parent / f"speaker{index}").symlink_to(clip_directory)

    def make_row(index: int) -> tuple[object, ...]:
        directory_index, clip_index = divmod(index, _LINKS_PER_DIRECTORY)
        clip_path = f"speaker{directory_index}/{clip_index}{audio_path.suffix}"
        text = "the quick brown fox jumps over the lazy dog and then some more"
        return f"u{index:07}", f"s{index // _UTTERANCES_PER_SPEAKER}", clip_path, 0.5, 4, text

    columns = ["id", "speaker", "audio", "start", "end", "text"]
    write_tsv(path, columns, map(make_row, range(row_count)))


def measure_long_manifest(directory: Path, an4_directory: Path, row_count: int) -> None:
    longest_audio = max(an4_directory.glob("wav/*/*/*.*"), key=lambda path: path.stat().st_size)
    write_long_manifest(directory / "long.tsv", longest_audio, row_count)
    settings = {"corpus": {"format": "manifest", "path": "long.tsv"}}
    experiment = create_empty_experiment(directory, settings)
    paths = experiment.paths
    transcript_paths = [fill_path(paths.transcripts, set=set_name) for set_name in SETS]
    usage = experiment.measure_once(experiment.build_targets, paths.audio_table, *transcript_paths)
    print(
        f"{row_count:,} rows take {usage.cpu_seconds:.0f} CPU s, "
        f"and the largest process {usage.peak_memory_mb:.0f} MB."
    )


def format_growth_row(stage: str, small: StageUsage, large: StageUsage) -> str:
    """Return the CPU seconds at both sizes and their ratio, and the same for the peak memory."""
    cells = [
        stage,
        f"{small.cpu_seconds:.1f}",
        f"{large.cpu_seconds:.1f}",
        f"{large.cpu_seconds / small.cpu_seconds:.1f}",
        f"{small.peak_memory_mb:.0f}",
        f"{large.peak_memory_mb:.0f}",
        f"{large.peak_memory_mb / small.peak_memory_mb:.2f}",
    ]
    return format_row(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path)
    parser.add_argument("--hours", type=float, nargs="*", default=[7, 70])
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    an4_directory = arguments.an4.resolve()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if arguments.rows:
            measure_long_manifest(directory, an4_directory, arguments.rows)
        runs = [measure_stages(directory, an4_directory, hours) for hours in arguments.hours]
    if runs:
        for stage, usage in runs[0].items():
            print(format_growth_row(stage, usage, runs[-1][stage]))


if __name__ == "__main__":
    main()
