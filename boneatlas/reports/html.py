"""HTML reports. Each is one file that loads nothing from the network and runs no script."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np

from boneatlas import __version__
from boneatlas.common.anatomy import format_placeholder_name
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.reports.slices import get_label_colour, render_outline_slices

type Tables = Mapping[str, Sequence[Mapping[str, object]]]
"""The rows of each table, by its heading. A row maps column names to values."""

MISSING_VALUE = "\N{EN DASH}"


def write_report(
    path: Path | str,
    *,
    title: str,
    image: Volume,
    labels: LabelMap,
    summary: Mapping[str, object],
    tables: Tables,
    warnings: Sequence[str] = (),
) -> None:
    """Write a page with the outlines of `labels` on slices of `image`, and the volume of each label.

    The other parameters are those of `write_page`.
    """
    values, counts = np.unique(labels.array[labels.array > 0], return_counts=True)
    voxel_counts = dict.fromkeys(labels.names, 0) | dict(zip(values.tolist(), counts.tolist(), strict=True))
    legend = [
        {
            "name": labels.names.get(value, format_placeholder_name(value)),
            "colour": "#" + bytes(get_label_colour(labels, value)).hex(),
            "volume_ml": count * labels.grid.voxel_volume_mm3 / 1000,
        }
        for value, count in sorted(voxel_counts.items())
    ]
    write_page(
        path,
        "segmentation.html",
        title=title,
        summary=summary,
        tables=tables,
        warnings=warnings if len(values) else [*warnings, "No voxel is labelled."],
        legend=legend,
        slices_by_plane=render_outline_slices(image, labels),
    )


def write_page(
    path: Path | str,
    template: str = "page.html",
    *,
    title: str,
    summary: Mapping[str, object],
    tables: Tables,
    warnings: Sequence[str] = (),
    **context: object,
) -> None:
    """Render a template to `path`. All text is escaped.

    Args:
        path: The file to write.
        template: The name of `page.html`, or of a template that extends it.
        title: The page's heading.
        summary: The named values that are shown at the top.
        tables: The tables that are shown at the bottom. An empty table is omitted.
        warnings: The messages that are shown before the summary.
        **context: The other variables of `template`.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_value=_format_value, find_columns=_find_columns)
    page = environment.get_template(template).render(
        title=title, summary=summary, tables=tables, warnings=warnings, version=__version__, **context
    )
    # A file name that is not valid Unicode must not make a finished run fail.
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def _find_columns(rows: Iterable[Mapping[str, object]]) -> dict[str, bool]:
    """Return the keys of all rows in order of first appearance, and whether each column is numeric."""
    columns: dict[str, bool] = {}
    for row in rows:
        for key, value in row.items():
            is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
            columns[key] = columns.get(key, False) or is_number
    return columns


def _format_value(value: object) -> str:
    """Return the text of a table cell. A float has three significant digits, or all its integer digits."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if np.isnan(value):
            return MISSING_VALUE
        return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or MISSING_VALUE
    return MISSING_VALUE if value is None else str(value)
