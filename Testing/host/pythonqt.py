"""PySide6 restricted to PythonQt's conventions, so that code which would fail in Slicer fails here.

Properties are read and assigned, never called. Wrapped objects take no new attributes, calls take no
keywords, enums have short names and are integers, and signals can be connected by signature.
"""

import enum
import inspect
import types

from PySide6 import QtCore

QT_BINDING_MODULES = ("PySide6.", "host.")


class EnumValue(int):
    def __new__(cls, member):
        value = super().__new__(cls, member.value)
        value.member = member
        return value

    def __or__(self, other):
        return EnumValue(self.member | other.member)

    def __and__(self, other):
        return EnumValue(self.member & other.member)

    def __invert__(self):
        return EnumValue(~self.member)


def wrap(value):
    if isinstance(value, enum.Enum):
        return EnumValue(value)
    if isinstance(value, list | tuple):
        return tuple(wrap(item) for item in value)
    if not isinstance(value, Wrapped) and type(value).__module__.startswith(QT_BINDING_MODULES):
        return Wrapped(value)
    return value


def unwrap(value):
    """Return the PySide6 object of a wrapper, with which tests send key events and capture images."""
    if isinstance(value, Wrapped):
        return object.__getattribute__(value, "_target")
    if isinstance(value, EnumValue):
        return value.member
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item) for item in value)
    return value


def wrap_callable(function):
    return lambda *arguments: wrap(function(*unwrap(arguments)))


class WrappedClass:
    def __init__(self, qt_class):
        self._class = qt_class

    def __call__(self, *arguments):
        return Wrapped(self._class(*unwrap(arguments)))

    def __instancecheck__(self, instance):
        return isinstance(unwrap(instance), self._class)

    def __getattr__(self, name):
        member = getattr(self._class, name)
        if isinstance(member, enum.EnumType):
            raise AttributeError(f"PythonQt has no scoped enum {name}: use the value's short name")
        return wrap_callable(member) if callable(member) else wrap(member)


class BoundSignal:
    def __init__(self, sender, signature):
        self._sender, self._signature = sender, signature

    def connect(self, slot):
        return self._sender.connect(self._signature, slot)

    def disconnect(self, slot):
        return self._sender.disconnect(self._signature, slot)


class Wrapped:
    def __init__(self, target):
        object.__setattr__(self, "_target", target)

    def __eq__(self, other):
        return self._target == unwrap(other)

    def __hash__(self):
        return id(self._target)

    def __getattr__(self, name):
        target = self._target
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(target, QtCore.QObject):
            name = "objectName" if name == "name" and not self._find_property(name) else name
            if self._find_property(name):
                is_python_property = isinstance(getattr(type(target), name, None), QtCore.Property)
                return wrap(getattr(target, name) if is_python_property else target.property(name))
            if signatures := [item for item in self._list_signals() if item.startswith(f"{name}(")]:
                return BoundSignal(self, max(signatures, key=len))
        member = getattr(target, name)
        return wrap_callable(member) if callable(member) else wrap(member)

    def __setattr__(self, name, value):
        meta_property = isinstance(self._target, QtCore.QObject) and self._find_property(name)
        if not meta_property or not meta_property.isWritable():
            raise AttributeError(f"{type(self._target).__name__} has no writable property '{name}'")
        if not self._target.setProperty(name, list(value) if isinstance(value, tuple) else unwrap(value)):
            raise AttributeError(f"The property '{name}' does not accept {value!r}")

    def connect(self, signature, slot):
        """Connect `slot`, and raise for an unknown signature, where PythonQt would silently return False."""
        if signature not in self._list_signals():
            raise AttributeError(f"{type(self._target).__name__} has no signal {signature}")
        count = _count_slot_arguments(slot)

        def call(*arguments):
            slot(*wrap(arguments[:count]))

        # The table keeps a bound method's object alive, as PythonQt does.
        self._target.__dict__.setdefault("_connections", {})[signature, slot] = call
        QtCore.QObject.connect(self._target, self._convert_signature(signature), call)
        return True

    def disconnect(self, signature, slot):
        call = self._target._connections.pop((signature, slot))
        return QtCore.QObject.disconnect(self._target, self._convert_signature(signature), call)

    def _find_property(self, name):
        meta = self._target.metaObject()
        index = meta.indexOfProperty(name)
        return meta.property(index) if index >= 0 else None

    def _list_signals(self):
        meta = self._target.metaObject()
        methods = (meta.method(index) for index in range(meta.methodCount()))
        signals = (item for item in methods if item.methodType() == QtCore.QMetaMethod.MethodType.Signal)
        return [
            item.methodSignature().data().decode().replace("PyObject", "vtkMRMLNode*") for item in signals
        ]

    def _convert_signature(self, signature):
        return QtCore.SIGNAL(signature.replace("vtkMRMLNode*", "PyObject"))


def _count_slot_arguments(slot):
    """Return how many of a signal's arguments PythonQt would pass to `slot`, or None for all."""
    if isinstance(slot, types.FunctionType | types.MethodType):
        kinds = [parameter.kind for parameter in inspect.signature(slot).parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            return len(kinds)
    return None


def create_namespace(name, **classes):
    """Create a flat module of wrapped classes, like PythonQt's `qt` and `ctk`."""
    module = types.ModuleType(name)
    vars(module).update({key: WrappedClass(value) for key, value in classes.items()})
    return module
