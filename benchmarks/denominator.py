"""The LF-MMI denominator's forward-backward on the same graph, for an epoch of three speeds.

It computes the gradient from a network's outputs. Kaldi's side is a small program around its
`DenominatorComputation`, so this needs g++.
"""

from collections.abc import Iterator
from pathlib import Path
from shlex import quote

import numpy as np

from kaldi import join_values
from measure import PROGRAM_DIRECTORY, Comparison, Shell
from senone.egs.supervision import ChainSupervision
from senone.experiment.result_paths import fill_path
from senone.graphs.graph import Graph
from task import Task

_SEQUENCE_COUNT = 32
_SEQUENCE_FRAMES = 50
_LEAKY_HMM_COEFFICIENT = 0.1


def compare_denominator(task: Task) -> Iterator[Comparison]:
    experiment = task.stage_experiment
    egs_directory = experiment.read_plan().egs_directories["chain"]
    supervision_path = fill_path(experiment.paths.supervision, egs=egs_directory)
    experiment.build_targets(supervision_path)
    supervision = ChainSupervision.load(supervision_path)
    assert supervision.graph is not None, "The system `chain` has no denominator graph."

    # Speed perturbation triples the frames, and subsampling divides them by three again.
    _, labels = task.open_training_archive()
    minibatch_count = sum(map(labels.rows, labels)) // (_SEQUENCE_COUNT * _SEQUENCE_FRAMES)
    output_sizes = supervision.hmm.pdf_count, _SEQUENCE_COUNT, _SEQUENCE_FRAMES
    arguments = *output_sizes, minibatch_count, _LEAKY_HMM_COEFFICIENT

    kaldi = Shell(task.directory / "kaldi_denominator", task.binary_directory)
    kaldi.write_lines("den.txt", _format_arcs(supervision.graph))
    kaldi.run("fstcompile den.txt den.fst", _make_compiler_command(task.binary_directory.parent))
    kaldi_usage = kaldi.measure_median(kaldi.run, f"./den {join_values(arguments)} >total")

    senone = Shell(task.directory / "denominator")
    # One minibatch compiles the kernels before the measurement.
    warm_up_arguments = *output_sizes, 1, _LEAKY_HMM_COEFFICIENT
    senone.measure_program("run_denominator.py", supervision_path, *warm_up_arguments)
    senone_usage = senone.measure_program("run_denominator.py", supervision_path, *arguments)

    kaldi_total = float((kaldi.directory / "total").read_text())
    senone_total = float((senone.directory / "total").read_text())
    accuracy = f"ln Z {kaldi_total:.2f} / {senone_total:.2f}"
    yield Comparison("Denominator", 4, kaldi_usage, senone_usage, accuracy)


def _format_arcs(graph: Graph) -> list[str]:
    """Return `graph` as an OpenFst acceptor of pdf ids plus 1."""
    arc_counts = np.diff(graph.first_arc)
    sources = np.arange(len(graph.pdf) + 1).repeat(arc_counts)
    labels = graph.pdf[graph.target] + 1
    arcs = zip(sources, graph.target, labels, graph.cost, strict=True)
    lines = [f"{source} {target} {label} {label} {cost}" for source, target, label, cost in arcs]
    # The graph's start state is its last, and OpenFst takes the source of the first line.
    return lines[::-1]


def _make_compiler_command(kaldi_prefix: Path) -> str:
    source_path = quote(str(PROGRAM_DIRECTORY / "run_denominator.cc"))
    prefix = quote(str(kaldi_prefix))
    return (
        f"g++ -O2 -std=c++17 -w -DHAVE_OPENBLAS -DOPENFST_VER=10804 -I{prefix}/include "
        f"-I{prefix}/include/kaldi {source_path} -L{prefix}/lib -Wl,-rpath,{prefix}/lib "
        "-lkaldi-{chain,cudamatrix,matrix,base} -lfst -o den"
    )
