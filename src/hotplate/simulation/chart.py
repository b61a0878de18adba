"""Draws cold starts against idle memory as SVG, with a point for each idle timeout."""

import html
import math
from collections.abc import Iterator, Sequence

from hotplate.model.units import parse_idle_timeout
from hotplate.simulation.comparison import Outcome

_WIDTH, _HEIGHT = 720, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 660, 76, 380
_INK, _GRID, _FIXED, _AUTO = "#222", "#e2e2e2", "#3b6ea5", "#d1541b"
_LINE_HEIGHT, _LETTER_WIDTH = 15, 8


class _Axis:
    """An axis from zero to a round number past `most`, drawn from one coordinate to another."""

    def __init__(self, most: float, start: int, end: int, least_step: float) -> None:
        rough = max(most / 5, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
        self.ticks = [number * step for number in range(int(most / step) + 2)]
        self._start, self._scale = start, (end - start) / self.ticks[-1]

    def at(self, value: float) -> float:
        return round(self._start + value * self._scale, 1)


def chart(outcomes: Sequence[Outcome], source: str) -> str:
    across = _Axis(max(each.idle_gb_hours for each in outcomes), _LEFT, _RIGHT, 1e-4)
    up = _Axis(max(each.cold_starts for each in outcomes), _BOTTOM, _TOP, 1)
    title = "Cold starts and idle memory, by idle timeout"
    parts = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(_LEFT, 30, title, 'font-size="17" font-weight="bold"'),
        _text(_LEFT, 52, f"{outcomes[0].calls:,} calls from {source}. Lower left is better."),
        *_grid(across, up),
        *_points(outcomes, across, up),
        "</svg>\n",
    )
    return "\n".join(parts)


def _grid(across: _Axis, up: _Axis) -> Iterator[str]:
    for tick in across.ticks:
        yield f'<path d="M{across.at(tick)} {_TOP}V{_BOTTOM}" stroke="{_GRID}"/>'
        yield _text(across.at(tick), _BOTTOM + 20, f"{tick:,.10g}", 'text-anchor="middle"')
    for tick in up.ticks:
        yield f'<path d="M{_LEFT} {up.at(tick)}H{_RIGHT}" stroke="{_GRID}"/>'
        yield _text(_LEFT - 8, up.at(tick) + 4, f"{tick:,.10g}", 'text-anchor="end"')
    middle = 'text-anchor="middle"'
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, "Idle memory (GB-hours)", middle)
    yield _text(-(_TOP + _BOTTOM) / 2, 20, "Cold starts", f'{middle} transform="rotate(-90)"')


def _points(outcomes: Sequence[Outcome], across: _Axis, up: _Axis) -> Iterator[str]:
    points = sorted(
        (across.at(each.idle_gb_hours), up.at(each.cold_starts), each.idle_timeout)
        for each in outcomes
    )
    fixed = [point for point in points if parse_idle_timeout(point[2]) is not None]
    line = " ".join(f"{x},{y}" for x, y, _ in fixed)
    yield f'<polyline points="{line}" fill="none" stroke="{_FIXED}" stroke-width="1.5"/>'
    labels: list[tuple[float, float]] = []  # where each ends, and its height
    for x, y, name in points:
        colour = _FIXED if (x, y, name) in fixed else _AUTO
        yield f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'
        height = y - 7
        while any(end > x and abs(other - height) < _LINE_HEIGHT for end, other in labels):
            height += _LINE_HEIGHT
        labels.append((x + _LETTER_WIDTH * len(name), height))
        yield _text(x + 8, height, name, f'fill="{colour}" font-weight="bold"')


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{html.escape(text)}</text>'
