from xml.etree import ElementTree

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.reports import charts

LABELS = {"title": '<script>"', "x_label": "a & b", "y_label": "</svg>"}
NUMBERS = st.floats(-1e6, 1e6).map(lambda value: round(value, 4))


@given(st.lists(st.tuples(NUMBERS, st.none() | st.just(np.nan) | NUMBERS), max_size=6))
def test_draw_line_chart_keeps_points_in_plot_area_and_escapes_text(points):
    svg = ElementTree.fromstring(charts.draw_line_chart({"<i>": points}, **LABELS))
    markers = [(float(marker.get("cx")), float(marker.get("cy"))) for marker in svg.iter("circle")]
    assert len(markers) == sum(y is not None and not np.isnan(y) for _, y in points)
    assert all(charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM for x, y in markers)
    assert {"<i>", *LABELS.values()} <= {text.text for text in svg.iter("text")}


def test_draw_joint_histogram_has_x_rightwards_and_y_upwards():
    svg = ElementTree.fromstring(
        charts.draw_joint_histogram(np.arange(3.0), np.array([[0, 0], [5, 0]]), {}, **LABELS)
    )
    middle_x, middle_y = (charts.LEFT + charts.RIGHT) / 2, (charts.TOP + charts.BOTTOM) / 2
    [cell] = svg.iter("path")
    assert cell.get("d") == f"M{middle_x} {charts.BOTTOM}.0H{charts.RIGHT}.0V{middle_y}H{middle_x}z"
