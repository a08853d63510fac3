"""The ratios as a bar chart in SVG."""

from statistics import quantiles
from xml.sax.saxutils import escape

from comparison.engines import TITLES
from comparison.report import Data

_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 760, 160, 190, 56, 24
_AHEAD, _BEHIND, _INK, _FAINT = "#2a78c2", "#d9822b", "#1f2328", "#6e7781"


def _text(x: float, y: float, words: str, anchor: str = "start", color: str = _INK) -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{color}">{escape(words)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, color: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.0f}L{x2:.1f} {y2:.0f}" stroke="{color}"/>'


def svg(data: Data) -> str:
    rows = [row for row in data["rows"] if row["ratio"]]
    spans = [quantiles(row["ratios"] * 2, n=4, method="inclusive") for row in rows]
    most = max(1.5, *(span[2] for span in spans))
    bottom = _TOP + _STEP * len(rows)

    def x(ratio: float) -> float:
        return _LEFT + ratio / most * (_WIDTH - _LEFT - _RIGHT)

    title = "Speed over the best peer: the median of paired rounds, and their middle half"
    parts = [_text(16, 28, title)]
    for tick in (n / 2 for n in range(int(2 * most) + 1)):
        parts.append(_line(x(tick), _TOP - 6, x(tick), bottom, "#d8dee4"))
        parts.append(_text(x(tick), bottom + 18, f"{tick:g}x", "middle", _FAINT))
    for number, (row, (low, _, high)) in enumerate(zip(rows, spans)):
        y, ratio = _TOP + _STEP * number, row["ratio"]
        color = _AHEAD if round(ratio, 2) >= 1 else _BEHIND
        bar = f'width="{x(ratio) - _LEFT:.1f}" height="16"'
        parts += [
            _text(_LEFT - 10, y + 14, row["name"], "end"),
            f'<rect x="{_LEFT}" y="{y + 2}" {bar} fill="{color}"/>',
            _line(x(low), y + 10, x(high), y + 10, _INK),
            _text(_WIDTH - _RIGHT + 16, y + 14, f"{ratio:.2f}x"),
            _text(_WIDTH - _RIGHT + 64, y + 14, TITLES[row["best_peer"]], color=_FAINT),
        ]
    parts.append(_line(x(1), _TOP - 6, x(1), bottom, _INK))
    size = f'viewBox="0 0 {_WIDTH} {bottom + 34}" width="{_WIDTH}"'
    font = 'font-family="sans-serif" font-size="13"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
