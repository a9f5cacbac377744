import re

import numpy as np

from boneatlas.core.volume import LabelMap, Volume
from boneatlas.reports.html import write_page, write_report
from support.shapes import GRID, create_ball, create_label_map


def create_labelled_ball():
    return Volume(100.0 * create_ball(), GRID), create_label_map(70_000 * create_ball(), names={70_000: "L2"})


def render_report(tmp_path, image, labels, **content):
    content = {"title": "Result", "summary": {}, "tables": {}} | content
    write_report(tmp_path / "report.html", image=image, labels=labels, **content)
    return (tmp_path / "report.html").read_text("utf-8")


def test_write_report_is_self_contained_and_lists_volumes(tmp_path):
    image, labels = create_labelled_ball()
    text = render_report(tmp_path, image, labels)
    assert f"{np.count_nonzero(labels.array) * 2.9 * 1.3 * 0.9 / 1000:.1f} ml" in text
    assert "not a medical device" in text
    assert set(re.findall(r'(?:src|href)="([^,"]*)', text)) == {"data:image/jpeg;base64"}


def test_write_report_escapes_text(tmp_path):
    image, labels = create_labelled_ball()
    markup = "<script>{{ 7 * 7 }} \N{GREEK SMALL LETTER MU}"
    labels.names[70_000] = markup
    text = render_report(
        tmp_path,
        image,
        labels,
        title=markup + "\udcff",
        summary={markup: markup},
        tables={markup: [{markup: markup}]},
        warnings=[markup],
    )
    assert "<script" not in text
    assert text.count("&lt;script&gt;{{ 7 * 7 }} \N{GREEK SMALL LETTER MU}") == 9


def test_write_report_warns_of_empty_labels(tmp_path):
    blank = np.zeros(GRID.shape, np.uint8)
    text = render_report(tmp_path, Volume(blank, GRID), LabelMap(blank, GRID, {3: "C3"}))
    assert "No voxel is labelled" in text
    assert "0.0 ml" in text
    assert text.count("<img") == 15


def test_write_page_shows_all_columns_and_rounds_numbers(tmp_path):
    rows = [{"a": np.float32(0.81234), "b": True}, {"a": np.nan, "c": [1234.56, 99.97, 2]}]
    write_page(tmp_path / "page.html", title="Table", summary={}, tables={"Rows": rows})
    cells = re.findall(r"<td[^>]*>(.*)</td>", (tmp_path / "page.html").read_text("utf-8"))
    assert cells == ["0.812", "yes", *["\N{EN DASH}"] * 3, "1235, 100, 2"]
