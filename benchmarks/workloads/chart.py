"""Draws the comparisons as an SVG bar chart."""

import itertools
from collections.abc import Sequence
from html import escape

from benchmarks.workloads.ratios import TITLES, Comparison

_WIDTH, _ROW, _GAP, _TOP = 820, 20, 12, 64
_BARS_AT, _PARITY_WIDTH, _LONGEST_RATIO = 290, 170, 2.0
_WIN, _TIE, _LOSS = "#1a7f64", "#8c959f", "#c4552d"


def draw(comparisons: Sequence[Comparison], peer_name: str) -> str:
    parts, y = [], _TOP
    for workload, rows in itertools.groupby(comparisons, lambda comparison: comparison.workload):
        parts.append(_text(16, y + 14, workload, 'font-weight="bold"'))
        for row in rows:
            parts += _row(row, y)
            y += _ROW
        y += _GAP
    parity = _BARS_AT + _PARITY_WIDTH
    title = f"ebbtide as a multiple of {peer_name}: medians, shorter is better"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}" height="{y}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            _text(16, 26, title, 'font-size="15" font-weight="bold"'),
            _text(parity, _TOP - 10, "equal", 'text-anchor="middle"'),
            _text(_WIDTH - 16, _TOP - 10, "ebbtide / peer", 'text-anchor="end"'),
            *parts,
            f'<path d="M{parity} {_TOP - 4}V{y - _GAP}" stroke="#1f2328" stroke-dasharray="3 3"/>',
            "</svg>\n",
        ]
    )


def _row(row: Comparison, y: int) -> list[str]:
    ratio = row.ratio if row.ratio is not None else _LONGEST_RATIO if row.ours else 0
    colour = _TIE if row.ratio == 1 else _WIN if ratio < 1 else _LOSS
    length = min(ratio, _LONGEST_RATIO) * _PARITY_WIDTH
    # Clear of the dashed line, which would run through it.
    label_at = _BARS_AT + 6 + (_PARITY_WIDTH if _PARITY_WIDTH - 40 < length < _PARITY_WIDTH else length)
    return [
        _text(_BARS_AT - 10, y + 14, TITLES[row.figure], 'text-anchor="end"'),
        f'<rect x="{_BARS_AT}" y="{y + 3}" width="{length:.1f}" height="{_ROW - 6}" fill="{colour}"/>',
        _text(label_at, y + 14, "" if row.ratio is None else f"{row.ratio:.2f}"),
        _text(_WIDTH - 16, y + 14, f"{row.ours:,g} / {row.peer:,g}", 'text-anchor="end" fill="#59636e"'),
    ]


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(text)}</text>'
