"""Lay out the dependency graph of an experiment's systems. The template draws it."""

from collections import Counter
from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from senone.report.experiment_description import SystemDescription

# In pixels.
_BOX_WIDTH = 132
_BOX_HEIGHT = 42
_COLUMN_GAP = 10
_ROW_GAP = 20
_TOP_MARGIN = 2
_RIGHT_MARGIN = 60  # For the edges that bend around a box.

# No system's name contains a space.
_CORPUS_NODE = " corpus"
_FEATURES_NODE = " features"
_SCORES_NODE = " scores"


class Box(NamedTuple):
    x: int
    y: int
    title: str
    subtitle: str


class FlowChart(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edge_paths: list[str]  # SVG path data.
    box_width: int = _BOX_WIDTH
    box_height: int = _BOX_HEIGHT


def layout_flow_chart(systems: Mapping[str, SystemDescription], job_count: int) -> FlowChart:
    """Put each node one row below its lowest dependency, in the first free column."""
    dependencies = {_CORPUS_NODE: [], _FEATURES_NODE: [_CORPUS_NODE]}
    subtitles = {_CORPUS_NODE: "audit and lexicon", _FEATURES_NODE: f"{job_count} jobs"}
    for name, system in systems.items():
        dependencies[name] = system.dependencies or [_FEATURES_NODE]
        subtitles[name] = f"{system.kind}, {system.network}" if system.network else system.kind
    parents = {parent for system in systems.values() for parent in system.dependencies}
    dependencies[_SCORES_NODE] = [name for name in systems if name not in parents]
    subtitles[_SCORES_NODE] = "of every system"

    rows: dict[str, int] = {}
    for node in TopologicalSorter(dependencies).static_order():
        rows[node] = 1 + max((rows[parent] for parent in dependencies[node]), default=-1)
    row_lengths = Counter[int]()
    boxes = {}
    for node, subtitle in subtitles.items():
        x = _COLUMN_GAP + row_lengths[rows[node]] * (_BOX_WIDTH + _COLUMN_GAP)
        y = _TOP_MARGIN + rows[node] * (_BOX_HEIGHT + _ROW_GAP)
        boxes[node] = Box(x, y, node.strip(), subtitle)
        row_lengths[rows[node]] += 1
    return FlowChart(
        width=max(row_lengths.values()) * (_BOX_WIDTH + _COLUMN_GAP) + _RIGHT_MARGIN,
        height=boxes[_SCORES_NODE].y + _BOX_HEIGHT + _TOP_MARGIN,
        boxes=list(boxes.values()),
        edge_paths=[
            _make_edge_path(boxes[parent], boxes[node])
            for node in dependencies
            for parent in dependencies[node]
        ],
    )


def _make_edge_path(source: Box, target: Box) -> str:
    distance = target.y - source.y
    if source.x == target.x and distance > _BOX_HEIGHT + _ROW_GAP:
        # A straight line would be hidden by the boxes between the two.
        start = f"M{source.x + _BOX_WIDTH} {source.y + _BOX_HEIGHT // 2}"
        return f"{start}c45 0 45 {distance} 0 {distance}"
    source_center = source.x + _BOX_WIDTH // 2
    target_center = target.x + _BOX_WIDTH // 2
    line = f"M{source_center} {source.y + _BOX_HEIGHT}V{target.y - _ROW_GAP}"
    control_points = f"{source_center} {target.y - 6} {target_center} {target.y - 14}"
    return f"{line}C{control_points} {target_center} {target.y}"
