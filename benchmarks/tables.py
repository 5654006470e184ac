"""Format comparisons as a Markdown table, and as an SVG bar chart."""

import math
from collections.abc import Iterable, Sequence

from measure import Comparison

_COLUMNS = ("Stage", "Goal", "Ratio", "CPU s", "Wall s", "Peak MB", "Disk MB", "Accuracy")
_COLUMN_ALIGNMENTS = "|---|--:|--:|--:|--:|--:|--:|---|"

# The chart's layout, in pixels.
_LEFT_MARGIN = 230
_RIGHT_MARGIN = 50
_TOP_MARGIN = 34
_BOTTOM_MARGIN = 22
_WIDTH_PER_DOUBLING = 70
_ROW_HEIGHT = 24


def format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_table(comparisons: Sequence[Comparison]) -> str:
    """In each pair of values, the first is Kaldi's and the second is senone's."""
    lines = [format_row(_COLUMNS), _COLUMN_ALIGNMENTS]
    for comparison in comparisons:
        goal = str(comparison.goal) if comparison.goal else ""
        cells = [comparison.stage, goal, f"**{comparison.speedup:.1f}**"]
        for kaldi_value, senone_value in zip(comparison.kaldi, comparison.senone, strict=True):
            cells.append(f"{_format_value(kaldi_value)} / {_format_value(senone_value)}")
        lines.append(format_row([*cells, comparison.accuracy]))
    return "\n".join(lines)


def draw_chart(comparisons: Sequence[Comparison]) -> str:
    """Return an SVG of the speedups, on a logarithmic axis that starts at Kaldi's speed."""
    max_speedup = max(comparison.speedup for comparison in comparisons)
    doubling_count = math.ceil(math.log2(max_speedup))
    width = _LEFT_MARGIN + doubling_count * _WIDTH_PER_DOUBLING + _RIGHT_MARGIN
    height = _TOP_MARGIN + len(comparisons) * _ROW_HEIGHT + _BOTTOM_MARGIN
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT_MARGIN}" y="20" font-weight="bold">'
        "Times as fast as Kaldi, on one core</text>",
    ]
    for exponent in range(doubling_count + 1):
        x = _LEFT_MARGIN + exponent * _WIDTH_PER_DOUBLING
        elements += [
            f'<path d="M{x} {_TOP_MARGIN - 4}V{height - _BOTTOM_MARGIN}" stroke="#ddd"/>',
            f'<text x="{x}" y="{height - 6}" text-anchor="middle">{2**exponent}</text>',
        ]
    for index, comparison in enumerate(comparisons):
        y = _TOP_MARGIN + index * _ROW_HEIGHT
        bar_width = round(max(math.log2(comparison.speedup), 0) * _WIDTH_PER_DOUBLING)
        stage_x = _LEFT_MARGIN - 8
        speedup_x = _LEFT_MARGIN + bar_width + 6
        elements += [
            f'<text x="{stage_x}" y="{y + 13}" text-anchor="end">{comparison.stage}</text>',
            f'<rect x="{_LEFT_MARGIN}" y="{y}" width="{bar_width}" height="17" fill="#2f6fb0"/>',
            f'<text x="{speedup_x}" y="{y + 13}">{comparison.speedup:.1f}</text>',
        ]
    return "\n".join([*elements, "</svg>\n"])


def _format_value(value: float) -> str:
    decimal_count = 1 if value < 99.5 else 0
    return f"{value:,.{decimal_count}f}"
