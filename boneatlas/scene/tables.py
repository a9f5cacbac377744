"""Table nodes with numeric and text columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import slicer
import vtk

SIGNIFICANT_DIGITS = 4


def addTableNode(name: str, columns: Mapping[str, Sequence[str | float | None]]) -> Any:
    table = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", slicer.mrmlScene.GenerateUniqueName(name))
    fillTableNode(table, columns)
    return table


def fillTableNode(table: Any, columns: Mapping[str, Sequence[str | float | None]]) -> None:
    """Replace the columns of `table`. Numeric columns stay sortable and plottable, with NaN for None."""
    with slicer.util.NodeModify(table):
        table.RemoveAllColumns()
        for title, cells in columns.items():
            isText = any(isinstance(cell, str) for cell in cells)
            column = vtk.vtkStringArray() if isText else vtk.vtkDoubleArray()
            column.SetName(title)
            for cell in cells:
                rounded = float(f"{cell:.{SIGNIFICANT_DIGITS}g}") if isinstance(cell, float) else cell
                column.InsertNextValue(("" if isText else float("nan")) if rounded is None else rounded)
            table.AddColumn(column)
        table.SetUseColumnTitleAsColumnHeader(True)
        table.SetLocked(True)


def selectColumns(rows: Collection[Mapping[str, Any]], titles: Mapping[str, str]) -> dict[str, list[Any]]:
    """Transpose `rows` into columns. `titles` maps each key to select to the title of its column."""
    return {title: [row[key] for row in rows] for key, title in titles.items()}
