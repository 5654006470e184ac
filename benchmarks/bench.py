"""Run each stage with Kaldi and senone on one core, and write the tables in docs/performance.md.

A run of only some stages keeps the last results of the others, which are in results/benchmarks.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from decoding import compare_decoding
from denominator import compare_denominator
from egs_stages import compare_examples
from gmm_stages import compare_alignment, compare_features
from measure import Comparison, Usage
from networks import compare_epochs
from recipe import compare_recipes
from senone.formats import read_json, write_json, write_text
from speakers import compare_plda_scoring, compare_speaker_egs
from tables import draw_chart, format_table
from task import Task

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
COPY_COUNTS = (1, 10)
# In the order of the tables' rows.
STAGES: dict[str, Callable[[Task], Iterator[Comparison]]] = {
    "features": compare_features,
    "alignment": compare_alignment,
    "examples": compare_examples,
    "epochs": compare_epochs,
    "denominator": compare_denominator,
    "decoding": compare_decoding,
    "chunks": compare_speaker_egs,
    "trials": compare_plda_scoring,
    "recipe": compare_recipes,
}


def get_result_path(stage: str, copy_count: int) -> Path:
    return REPOSITORY_ROOT / f"results/benchmarks/{stage}.{copy_count}.json"


def read_comparisons(copy_count: int) -> list[Comparison]:
    """Return the stored results of all stages."""
    comparisons = []
    for stage in STAGES:
        for name, goal, kaldi, senone, accuracy in read_json(get_result_path(stage, copy_count)):
            comparisons.append(Comparison(name, goal, Usage(*kaldi), Usage(*senone), accuracy))
    return comparisons


def update_documentation() -> None:
    """Rewrite the chart, and each table between `<!-- bench N -->` and the next `<!-- end`."""
    page_path = REPOSITORY_ROOT / "docs/performance.md"
    text = page_path.read_text("utf-8")
    for copy_count in COPY_COUNTS:
        start_marker = f"<!-- bench {copy_count} -->"
        start = text.index(start_marker) + len(start_marker)
        end = text.index("<!-- end", start)
        table = format_table(read_comparisons(copy_count))
        text = f"{text[:start]}\n\n{table}\n\n{text[end:]}"
    write_text(page_path, text)
    plotted_comparisons = [item for item in read_comparisons(COPY_COUNTS[-1]) if item.goal]
    write_text(REPOSITORY_ROOT / "docs/speed.svg", draw_chart(plotted_comparisons))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kaldi", type=Path, help="the bin directory of Kaldi's conda package")
    parser.add_argument("an4", type=Path)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--copies", nargs="+", type=int, default=COPY_COUNTS)
    arguments = parser.parse_args()
    binary_directory = arguments.kaldi.resolve()
    os.environ["PATH"] += f":{binary_directory}"  # `make bench` installs GNU time there too.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    for copy_count in arguments.copies:
        with tempfile.TemporaryDirectory(prefix="senone-bench-") as directory:
            task = Task(Path(directory), binary_directory, arguments.an4.resolve(), copy_count)
            for stage in arguments.stages:
                comparisons = list(STAGES[stage](task))
                write_json(get_result_path(stage, copy_count), comparisons)
                print(f"{stage}, AN4 × {copy_count}\n\n{format_table(comparisons)}\n", flush=True)
    if all(get_result_path(stage, count).exists() for stage in STAGES for count in COPY_COUNTS):
        update_documentation()


if __name__ == "__main__":
    main()
