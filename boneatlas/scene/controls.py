"""Widget helpers that both panels use."""

import html
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from boneatlas.scene.dialogs import askConfirmation
from boneatlas.scene.parameters import Parameters


class Bindings:
    """Two-way bindings between widgets and the attributes of a `Parameters` object."""

    def __init__(self, getParameters: Callable[[], Parameters]) -> None:
        self._getParameters = getParameters
        self._updaters: list[tuple[str, Callable[[Any], None]]] = []
        self.isUpdatingWidgets = False
        self.isConnected = False
        self.sceneChangeDepth = 0
        """Positive while node selectors react to a scene change, when their signals are not user input."""

    def bindNode(self, selector: Any, name: str) -> None:
        selector.setMRMLScene(slicer.mrmlScene)
        self._bindWidget(name, selector, "currentNodeChanged(vtkMRMLNode*)", selector.setCurrentNode)

    def bindChoice(self, comboBox: Any, name: str, labels: Mapping[Any, str]) -> None:
        """Fill `comboBox` with the values of `labels`, and store the selected key in the setting `name`."""
        values = list(labels)
        comboBox.addItems(list(labels.values()))

        def updateWidget(value: Any) -> None:
            comboBox.currentIndex = values.index(value) if value in values else 0

        self._bindWidget(name, comboBox, "currentIndexChanged(int)", updateWidget, values.__getitem__)

    def bindNumber(self, widget: Any, name: str, valueType: str = "double") -> None:
        self._bindWidget(name, widget, f"valueChanged({valueType})", widget.setValue)

    def bindTabs(self, tabs: Any, name: str) -> None:
        self._bindWidget(name, tabs, "currentChanged(int)", tabs.setCurrentIndex)

    def bindDirectory(self, edit: Any, name: str) -> None:
        edit.filters = ctk.ctkPathLineEdit.Dirs
        self.bindPath(edit, name)

    def bindPath(self, edit: Any, name: str) -> None:
        def updateWidget(path: str) -> None:
            # Assigning `currentPath` moves the text cursor, which would disturb typing.
            if edit.currentPath != path:
                edit.currentPath = path

        self._bindWidget(name, edit, "currentPathChanged(QString)", updateWidget)
        # CTK emits no `currentPathChanged` for invalid text. Without `nameFilters`, only the empty string is
        # invalid.
        edit.connect("validInputChanged(bool)", lambda: self._storeSetting(name, edit.currentPath))

    def endSceneChange(self) -> None:
        self.sceneChangeDepth = max(self.sceneChangeDepth - 1, 0)

    def updateWidgets(self) -> None:
        self.isUpdatingWidgets = True
        try:
            for name, updateWidget in self._updaters:
                updateWidget(getattr(self._getParameters(), name))
        finally:
            self.isUpdatingWidgets = False

    def _bindWidget(
        self,
        name: str,
        widget: Any,
        signal: str,
        updateWidget: Callable[[Any], None],
        convert: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        widget.connect(signal, lambda value: self._storeSetting(name, convert(value)))
        self._updaters.append((name, updateWidget))

    def _storeSetting(self, name: str, value: Any) -> None:
        isSceneChanging = self.sceneChangeDepth or slicer.mrmlScene.IsBatchProcessing()
        if self.isConnected and not self.isUpdatingWidgets and not isSceneChanging:
            setattr(self._getParameters(), name, value)


def setUpTable(table: Any, stretchedColumn: int) -> None:
    header = table.horizontalHeader()
    header.highlightSections = False
    header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
    header.setSectionResizeMode(stretchedColumn, qt.QHeaderView.Stretch)


def fillTable(table: Any, rows: Sequence[Sequence[str]], checked: Sequence[bool] | None = None) -> None:
    """Display `rows`, with a checkbox in the first column if `checked` is given. Keep the selection."""
    wasBlocked = table.blockSignals(True)
    table.rowCount = len(rows)
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            if table.item(row, column) is None:
                table.setItem(row, column, qt.QTableWidgetItem())
            item = table.item(row, column)
            item.setText(text)
            item.setToolTip(createPlainToolTip(text))
            if checked is not None and column == 0:
                item.setCheckState(qt.Qt.Checked if checked[row] else qt.Qt.Unchecked)
    table.blockSignals(wasBlocked)


def createPlainToolTip(text: str) -> str:
    """Escape `text`, because Qt would interpret a name such as `<b>` as markup."""
    return f"<qt>{html.escape(text)}</qt>" if text else ""


def formatOptional(value: float | None, formatSpec: str) -> str:
    return "" if value is None else format(value, formatSpec)


def setDisabledReason(button: Any, disabledReason: str, toolTip: str) -> None:
    """Disable `button` and show `disabledReason` as its tooltip, or enable it if the reason is empty."""
    button.enabled = not disabledReason
    button.toolTip = createPlainToolTip(disabledReason or toolTip)


def confirmOverwrite(path: Path) -> bool:
    """Return whether `path` may be written. Ask the user if it exists."""
    question = _("{path} exists. Replace it?").format(path=path)
    return not path.exists() or askConfirmation(question)


def formatRemainingTime(seconds: float) -> str:
    if seconds < 90:
        return _("about {seconds} s left").format(seconds=max(5, 5 * round(seconds / 5)))
    return _("about {minutes} min left").format(minutes=round(seconds / 60))
