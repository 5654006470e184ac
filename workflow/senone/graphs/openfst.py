"""Convert transducers between OpenFst objects and flat arrays, through ConstFst files."""

import struct
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import kaldifst
import numpy as np

from senone.utils.types import Array

Fst = Any
Arc = tuple[int, int, int, int, float]  # Source, target, input label, output label, cost.
ArcSortKey = Literal["ilabel", "olabel"]

# A ConstFst file is a header, a table of states and a table of arcs.
_HEADER = struct.Struct("=i i5s i8s iiQ qqq")
_STATE_DTYPE = np.dtype(
    [("final", "f4"), ("first_arc", "u4"), ("arc_count", "u4"), ("epsilon_counts", "u4", 2)]
)
_ARC_DTYPE = np.dtype([("input", "i4"), ("output", "i4"), ("cost", "f4"), ("target", "i4")])


def build_fst(arcs: Iterable[Arc], final_costs: Mapping[int, float], sort_by: ArcSortKey) -> Fst:
    """Build a transducer with start state 0. `final_costs` is keyed by the final states."""
    arc_table = np.array(list(arcs), np.float64).reshape(-1, 5)
    max_state = max([int(arc_table[:, :2].max(initial=0)), *final_costs])
    final_cost_array = np.full(max_state + 1, np.inf)
    final_cost_array[list(final_costs)] = list(final_costs.values())
    sources, targets, input_labels, output_labels, costs = arc_table.T
    return build_fst_from_arrays(
        sources, targets, input_labels, output_labels, costs, final_cost_array, sort_by
    )


def build_fst_from_arrays(
    sources: Array,
    targets: Array,
    input_labels: Array,
    output_labels: Array,
    costs: Array,
    final_costs: Array,
    sort_by: ArcSortKey,
) -> Fst:
    """Build a transducer with start state 0. `final_costs` is per state, and the others per arc."""
    arcs = np.empty(len(sources), _ARC_DTYPE)
    arcs["target"] = targets
    arcs["input"] = input_labels
    arcs["output"] = output_labels
    arcs["cost"] = costs
    states = np.zeros(len(final_costs), _STATE_DTYPE)
    states["final"] = final_costs
    states["arc_count"] = np.bincount(sources.astype(int), minlength=len(states))
    states["first_arc"] = np.cumsum(states["arc_count"]) - states["arc_count"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(_encode_header(len(states), len(arcs)))
        file.write(states.data)
        file.write(arcs[np.argsort(sources, kind="stable")].data)
        file.flush()
        fst = kaldifst.StdVectorFst(kaldifst.StdConstFst.read(file.name))
    kaldifst.arcsort(fst, sort_by)
    return fst


def _encode_header(state_count: int, arc_count: int) -> bytes:
    return _HEADER.pack(
        0x7EB2FDD6,  # The magic number.
        len(b"const"),
        b"const",  # The FST type.
        len(b"standard"),
        b"standard",  # The arc type.
        2,  # The version.
        0,  # The flags.
        1,  # The properties.
        0,  # The start state.
        state_count,
        arc_count,
    )


def compose_and_optimize(left: Fst, right: Fst) -> Fst:
    """Compose, determinize in the log semiring, and minimize without pushing weights."""
    fst = kaldifst.compose(left, right)
    kaldifst.determinize_star(fst, use_log=True)
    kaldifst.minimize_encoded(fst)
    return fst


def convert_fst_to_arrays(fst: Fst) -> tuple[Array, Array]:
    """Return record arrays of the states and the arcs. Iterating in Python is far slower."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fst")
        if not kaldifst.StdConstFst(fst).write(str(path)):
            raise OSError(f"cannot write {path}; free some space there, or set TMPDIR")
        with open(path, "rb") as file:
            *_, state_count, arc_count = _HEADER.unpack(file.read(_HEADER.size))
            states = np.fromfile(file, _STATE_DTYPE, state_count)
            arcs = np.fromfile(file, _ARC_DTYPE, arc_count)
    return states, arcs
