"""Simulated mouse and keyboard input to a panel, and waiting for its jobs."""

import time

import qt
import slicer
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QMessageBox

from host.pythonqt import unwrap
from host.widgets import ctkCollapsibleButton

LEFT_BUTTON = Qt.MouseButton.LeftButton


class DialogRecorder(list):
    """A replacement for `slicer.util.messageBox` that records the texts and replies with `should_accept`."""

    should_accept = True

    def __call__(self, text, **options):
        # The application ignores a keyword that is not a property of the message box.
        properties = QMessageBox.staticMetaObject
        assert all(properties.indexOfProperty(name) >= 0 for name in options.keys() - {"parent"}), options
        self.append(text)
        self.options = options
        if options["standardButtons"] & qt.QMessageBox.Yes:
            return qt.QMessageBox.Yes if self.should_accept else qt.QMessageBox.No
        return qt.QMessageBox.Ok if self.should_accept else qt.QMessageBox.Cancel


def reveal_widget(widget):
    """Expand the widget's section, assert that it is visible and enabled, and return the PySide6 widget."""
    target = parent = unwrap(widget)
    while parent := parent.parentWidget():
        if isinstance(parent, ctkCollapsibleButton) and parent.collapsed:
            QTest.mouseClick(parent, LEFT_BUTTON, pos=QPoint(30, 10))
    slicer.app.processEvents()
    assert target.isVisible(), f"{target.objectName()} is hidden"
    assert target.isEnabled(), f"{target.objectName()} is disabled: {target.toolTip()}"
    return target


def click(button):
    QTest.mouseClick(reveal_widget(button), LEFT_BUTTON)
    slicer.app.processEvents()


def select_item(widget, text):
    """Select the item of a combo box or node selector that contains `text`, preferring an exact match."""
    box = getattr(reveal_widget(widget), "_box", None) or reveal_widget(widget)
    index = box.findText(text)
    index = index if index >= 0 else box.findText(text, Qt.MatchFlag.MatchContains)
    assert index >= 0, f"{text} is not offered"
    box.setCurrentIndex(index)
    box.activated.emit(index)
    slicer.app.processEvents()


def enter_text(widget, text):
    line = getattr(reveal_widget(widget), "_line", None) or reveal_widget(widget)
    line.selectAll()
    QTest.keyClick(line, Qt.Key.Key_Delete)
    line.insert(str(text))


def press_key(widget, key):
    target = reveal_widget(widget)
    QTest.keyClick(getattr(target, "_line", target), getattr(Qt.Key, f"Key_{key}"))
    slicer.app.processEvents()


def open_tab(tabs, index):
    bar = reveal_widget(tabs).tabBar()
    QTest.mouseClick(bar, LEFT_BUTTON, pos=bar.tabRect(index).center())


def click_row(table, row, on_checkbox=False):
    view = reveal_widget(table)
    view.scrollToItem(view.item(row, 0))
    cell = view.visualItemRect(view.item(row, 0))
    position = QPoint(cell.left() + 10 if on_checkbox else cell.right() - 4, cell.center().y())
    QTest.mouseClick(view.viewport(), LEFT_BUTTON, pos=position)


def get_rows(table):
    columns = range(table.columnCount)
    return [[table.item(row, column).text() for column in columns] for row in range(table.rowCount)]


def wait_until(condition, timeout_seconds=30):
    """Process events, as the application would, until `condition()` is true."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        slicer.app.processEvents()
        time.sleep(0.02)


def click_and_wait(panel, button):
    click(button)
    wait_until(lambda: not panel.isBusy, timeout_seconds=600)
    slicer.app.processEvents()
    assert not panel.job.error, panel.job.error


def close_panel(panel):
    unwrap(slicer.app.moduleManager())._destroy_widget(panel.moduleName)
    for child in unwrap(panel.parent).findChildren(slicer.qMRMLNodeComboBox._class):
        child.blockSignals(True)
        child.setMRMLScene(None)
