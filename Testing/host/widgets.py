"""Fakes of the CTK and qMRML widgets. Each public member is one that the real widget exposes."""

import re

import slicer
from PySide6 import QtGui, QtUiTools, QtWidgets
from PySide6.QtCore import Property, Qt, Signal


def create_stored_property(type_name, default, changed=None):
    """Create a Qt property that stores its value, and calls the method named `changed` on a change."""
    key = object()

    def read(self):
        return self.__dict__.setdefault("_values", {}).get(key, default)

    def write(self, value):
        if value != read(self):
            self._values[key] = value
            if changed:
                getattr(self, changed)()

    return Property(type_name, read, write)


def _add_children(widget, *children):
    layout = QtWidgets.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class qMRMLWidget(QtWidgets.QWidget):
    _scene = None

    def setMRMLScene(self, scene):
        self._scene = scene

    def mrmlScene(self):
        return self._scene


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeChanged = Signal(object)
    nodeTypes = create_stored_property("QStringList", (), "_refresh")
    noneEnabled = create_stored_property(bool, False, "_refresh")
    noneDisplay = create_stored_property(str, "None", "_refresh")
    showChildNodeTypes = create_stored_property(bool, True, "_refresh")
    addEnabled = create_stored_property(bool, True)
    removeEnabled = create_stored_property(bool, True)
    renameEnabled = create_stored_property(bool, False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene, self._current, self._nodes = None, None, []
        self._box = QtWidgets.QComboBox()
        self._box.setSizeAdjustPolicy(self._box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._box.activated.connect(lambda index: self.setCurrentNode(self._nodes[index]))
        _add_children(self, self._box)
        self.setEnabled(False)

    def setMRMLScene(self, scene):
        if self._scene:
            for observerTag in self._observerTags:
                self._scene.RemoveObserver(observerTag)
        self._scene = scene
        if scene:
            events = (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent)
            self._observerTags = [scene.AddObserver(event, self._refresh) for event in events]
            self._observerTags.append(scene.AddObserver(scene.EndImportEvent, self._rebuild))
        self.setEnabled(bool(scene))
        self._refresh()

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        previous, self._current = self._current, node if node in self._nodes else None
        self._box.setCurrentIndex(self._nodes.index(self._current) if self._current in self._nodes else -1)
        if self._current != previous:
            self.currentNodeChanged.emit(self._current)

    def _refresh(self, *event):
        had_nodes = any(self._nodes)
        nodes = [node for node in self._scene.GetNodes() if self._accepts_node(node)] if self._scene else []
        self._nodes = [None, *nodes] if self.noneEnabled else nodes
        self._box.clear()
        self._box.addItems([node.GetName() if node else self.noneDisplay for node in self._nodes])
        is_current_removed = self._current and self._current not in nodes
        # The real widget selects another node when the current one is deleted, even if None is allowed.
        if nodes and (is_current_removed or not (had_nodes or self.noneEnabled)):
            self.setCurrentNode(nodes[-1])
        else:
            self.setCurrentNode(self._current)

    def _rebuild(self, *event):
        """After an import the model is repopulated, which resets the selection and always signals it."""
        self._current = None
        self._refresh()
        self.currentNodeChanged.emit(self._current)

    def _accepts_node(self, node):
        matches = node.IsA if self.showChildNodeTypes else node.GetClassName().__eq__
        return not node.GetHideFromEditors() and any(matches(type_name) for type_name in self.nodeTypes)


class qMRMLSegmentationShow3DButton(QtWidgets.QPushButton):
    def __init__(self, parent=None):
        super().__init__("Show 3D", parent)
        self._node = None
        self.setCheckable(True)
        self.clicked.connect(self._set_surface_visible)

    def setSegmentationNode(self, node):
        self._node = node
        self.setEnabled(bool(node))
        self.setChecked(bool(node and node.GetSegmentation().ContainsRepresentation("Closed surface")))

    def _set_surface_visible(self, is_visible):
        if is_visible:
            self._node.CreateClosedSurfaceRepresentation()
        else:
            self._node.RemoveClosedSurfaceRepresentation()


class qMRMLTableView(QtWidgets.QTableView):
    def setMRMLTableNode(self, node):
        model = QtGui.QStandardItemModel(self)
        for column in range(node.GetNumberOfColumns() if node else 0):
            cells = (node.GetCellText(row, column) for row in range(node.GetNumberOfRows()))
            model.appendColumn([QtGui.QStandardItem(cell) for cell in cells])
            model.setHeaderData(column, Qt.Orientation.Horizontal, node.GetColumnName(column))
        self.setModel(model)
        self.resizeColumnsToContents()


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    collapsed = create_stored_property(bool, False, "_update")
    _HEIGHT = 24

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, self._HEIGHT, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Policy.Preferred, QtWidgets.QSizePolicy.Policy.Maximum)
        self.clicked.connect(lambda: self.setProperty("collapsed", not self.collapsed))

    def hitButton(self, position):
        return position.y() < self._HEIGHT

    def paintEvent(self, event):
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect.setHeight(self._HEIGHT)
        painter = QtWidgets.QStylePainter(self)
        painter.drawControl(QtWidgets.QStyle.ControlElement.CE_PushButtonBevel, option)
        arrow = "\N{BLACK RIGHT-POINTING SMALL TRIANGLE}" if self.collapsed else "\u25be"
        painter.drawText(option.rect, Qt.AlignmentFlag.AlignVCenter, f"  {arrow}  {self.text()}")

    def _update(self):
        self.setMaximumHeight(self._HEIGHT if self.collapsed else 16777215)


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs, Files, Writable = 0x001, 0x002, 0x020
    currentPathChanged = Signal(str)
    validInputChanged = Signal(bool)
    filters = create_stored_property(int, 0)
    nameFilters = create_stored_property("QStringList", ())
    showHistoryButton = create_stored_property(bool, True)
    currentPath = Property(str, lambda self: self._line.text(), lambda self, path: self._line.setText(path))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._line, browse = QtWidgets.QLineEdit(), QtWidgets.QToolButton()
        browse.setText("...")
        self._is_valid = False
        self._line.textChanged.connect(self._validate)
        _add_children(self, self._line, browse)

    def _validate(self, text):
        """Only valid text is signalled. CTK's pattern for a name filter makes its last letter optional."""
        patterns = [f".*{re.escape(item.removeprefix('*'))}?" for item in self.nameFilters] or [".+"]
        was_valid, self._is_valid = self._is_valid, bool(re.fullmatch("|".join(patterns), text))
        if self._is_valid:
            self.currentPathChanged.emit(text)
        if self._is_valid != was_valid:
            self.validInputChanged.emit(self._is_valid)


FAKE_CLASSES = (
    qMRMLWidget,
    qMRMLNodeComboBox,
    qMRMLSegmentationShow3DButton,
    qMRMLTableView,
    ctkCollapsibleButton,
    ctkPathLineEdit,
)


class UiLoader(QtUiTools.QUiLoader):
    """A loader that creates the fake widgets, and rejects a property that a widget does not have."""

    def createWidget(self, class_name, parent=None, name=""):
        fake_class = next((item for item in FAKE_CLASSES if item.__name__ == class_name), None)
        widget = fake_class(parent) if fake_class else super().createWidget(class_name, parent, name)
        widget.setObjectName(name)
        return widget

    def load(self, file):
        root = super().load(file)
        for widget in (root, *root.findChildren(QtWidgets.QWidget)):
            names = [name.data().decode() for name in widget.dynamicPropertyNames()]
            if unknown := [name for name in names if not name.startswith("_")]:
                raise AttributeError(f"{widget.objectName()} has no property {unknown}")
        return root


def register_widgets():
    """Add the qMRML widgets to the `slicer` namespace, and return the CTK widgets by name."""
    from host.pythonqt import WrappedClass

    for fake_class in FAKE_CLASSES:
        if fake_class.__name__.startswith("qMRML"):
            setattr(slicer, fake_class.__name__, WrappedClass(fake_class))
    return {item.__name__: item for item in FAKE_CLASSES if item.__name__.startswith("ctk")}
