"""Charts as inline SVG. Each function returns escaped markup that a template can insert unchanged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Self

import numpy as np
from markupsafe import Markup

from boneatlas.core.arrays import FloatArray, IntArray

type SeriesPoints = Sequence[tuple[float, float | None]]
"""The (x, y) points of one line. A missing y is None or NaN."""

# The size of a chart without its legend, and the edges of its plot area, in CSS pixels.
WIDTH, HEIGHT = 400, 300
LEFT, RIGHT, TOP, BOTTOM = 56, 386, 30, 256
LEGEND_ROW_HEIGHT, LEGEND_COLUMN_COUNT = 17, 3
MAX_TICK_INTERVALS = 6
# The palette of Okabe and Ito, whose colours colour-blind readers can distinguish.
SERIES_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
GRID_COLOUR = "#e4e8ed"


@dataclass(frozen=True)
class _Axis:
    """A linear axis: the values of its ticks, and the pixel coordinates of the first and the last tick."""

    ticks: FloatArray
    pixel_range: tuple[int, int]

    @classmethod
    def from_values(cls, values: Sequence[float] | FloatArray, pixel_range: tuple[int, int]) -> Self:
        """Return an axis that spans `values`, with a tick step of 1, 2 or 5 times a power of ten."""
        low, high = (float(min(values)), float(max(values))) if len(values) else (0.0, 1.0)
        if math.isclose(low, high):
            low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
        power = 10 ** math.floor(math.log10((high - low) / MAX_TICK_INTERVALS))
        step = next(
            factor * power
            for factor in (1, 2, 5, 10)
            if MAX_TICK_INTERVALS * factor * power >= 0.999 * (high - low)
        )
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(np.arange(first, last + 1) * step, pixel_range)

    def to_pixel(self, value: float) -> float:
        start, end = self.pixel_range
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(float(start + fraction * (end - start)), 1)


def draw_line_chart(series: Mapping[str, SeriesPoints], *, title: str, x_label: str, y_label: str) -> Markup:
    """Draw a line through the points of each named series. Points with a missing y are omitted."""
    lines = [[(x, y) for x, y in points if y is not None and math.isfinite(y)] for points in series.values()]
    x_axis = _Axis.from_values([x for points in lines for x, _ in points], (LEFT, RIGHT))
    y_axis = _Axis.from_values([y for points in lines for _, y in points], (BOTTOM, TOP))
    marker = Markup('<circle cx="{}" cy="{}" r="2.5" fill="{}"/>')
    elements = []
    for points, colour in zip(lines, cycle(SERIES_COLOURS)):
        pixels = [(x_axis.to_pixel(x), y_axis.to_pixel(y)) for x, y in points]
        elements += [_draw_polyline(pixels, colour), *(marker.format(*pixel, colour) for pixel in pixels)]
    return _draw_chart(x_axis, y_axis, elements, list(series), title, x_label, y_label)


def draw_joint_histogram(
    edges: FloatArray,
    counts: IntArray,
    lines: Mapping[str, tuple[float, float]],
    *,
    title: str,
    x_label: str,
    y_label: str,
) -> Markup:
    """Draw `counts[x_bin, y_bin]` with logarithmic opacity, under named `lines` of (slope, intercept).

    `edges` are the bin edges of both axes.
    """
    x_axis, y_axis = _Axis.from_values(edges, (LEFT, RIGHT)), _Axis.from_values(edges, (BOTTOM, TOP))
    x_edges, y_edges = ([axis.to_pixel(edge) for edge in edges] for axis in (x_axis, y_axis))
    opacities = 0.15 + 0.85 * np.log1p(counts) / np.log1p(counts.max(initial=1))
    elements = [
        Markup('<path d="M{} {}H{}V{}H{}z" opacity="{:.2f}"/>').format(
            x_edges[i], y_edges[j], x_edges[i + 1], y_edges[j + 1], x_edges[i], opacities[i, j]
        )
        for i, j in np.argwhere(counts)
    ]
    for (slope, intercept), colour in zip(lines.values(), cycle(SERIES_COLOURS)):
        ends = [(x_axis.to_pixel(x), y_axis.to_pixel(slope * x + intercept)) for x in x_axis.ticks[[0, -1]]]
        elements.append(_draw_polyline(ends, colour))
    # A nested SVG element clips the lines to the plot area.
    viewport = Markup('<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">{4}</svg>')
    plot = viewport.format(LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP, Markup().join(elements))
    return _draw_chart(x_axis, y_axis, [plot], list(lines), title, x_label, y_label)


def _draw_chart(
    x_axis: _Axis,
    y_axis: _Axis,
    plot_elements: list[Markup],
    series_names: list[str],
    title: str,
    x_label: str,
    y_label: str,
) -> Markup:
    elements = [
        Markup('<g font-weight="600" font-size="14">{}</g>').format(_draw_text(WIDTH / 2, 16, title)),
        *_draw_ticks(x_axis, y_axis),
        *plot_elements,
        _draw_text((LEFT + RIGHT) / 2, BOTTOM + 33, x_label),
        Markup('<g transform="rotate(-90)">{}</g>').format(_draw_text(-(TOP + BOTTOM) / 2, 12, y_label)),
        *_draw_legend(series_names),
    ]
    height = HEIGHT + math.ceil(len(series_names) / LEGEND_COLUMN_COUNT) * LEGEND_ROW_HEIGHT
    return Markup(
        '<svg role="img" aria-label="{0}" width="{1}" height="{2}" viewBox="0 0 {1} {2}" font-size="12" '
        'fill="#1c2430" style="max-width: 100%">{3}</svg>'
    ).format(title, WIDTH, height, Markup().join(elements))


def _draw_ticks(x_axis: _Axis, y_axis: _Axis) -> list[Markup]:
    """Draw the grid line and the label of every tick."""
    elements = []
    for tick in x_axis.ticks:
        x = x_axis.to_pixel(tick)
        elements.append(_draw_polyline([(x, TOP), (x, BOTTOM)], GRID_COLOUR))
        elements.append(_draw_text(x, BOTTOM + 15, f"{tick:g}"))
    for tick in y_axis.ticks:
        y = y_axis.to_pixel(tick)
        elements.append(_draw_polyline([(LEFT, y), (RIGHT, y)], GRID_COLOUR))
        elements.append(_draw_text(LEFT - 5, y + 4, f"{tick:g}", "end"))
    return elements


def _draw_legend(series_names: list[str]) -> list[Markup]:
    elements = []
    for index, (name, colour) in enumerate(zip(series_names, cycle(SERIES_COLOURS))):
        row, column = divmod(index, LEGEND_COLUMN_COUNT)
        x, y = 20 + column * (WIDTH - 20) // LEGEND_COLUMN_COUNT, HEIGHT + row * LEGEND_ROW_HEIGHT + 4
        elements += [_draw_polyline([(x, y), (x + 16, y)], colour), _draw_text(x + 20, y + 4, name, "start")]
    return elements


def _draw_polyline(pixels: Sequence[tuple[float, float]], colour: str) -> Markup:
    points = " ".join(f"{x},{y}" for x, y in pixels)
    return Markup('<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>').format(points, colour)


def _draw_text(x: float, y: float, text: str, anchor: str = "middle") -> Markup:
    return Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>').format(x, y, anchor, text)
