"""Descriptors that store a module's settings in its parameter node, and therefore in the saved scene."""

import json
from collections.abc import Sequence
from typing import Any

import slicer

from boneatlas.scene.libraries import NodePair

# The stored values of the settings that say where a library's cases are.
DIRECTORY_SOURCE, SCENE_SOURCE = "folder", "scene"


class Parameters:
    def __init__(self, node: Any) -> None:
        self.node = node


class _Field:
    """`key` is the parameter name or reference role in saved scenes, so it must never change."""

    def __init__(self, key: str) -> None:
        self.key = key


class Setting(_Field):
    """A setting that is stored as JSON."""

    def __init__(self, key: str, default: Any) -> None:
        super().__init__(key)
        self.default = json.dumps(default)

    def __get__(self, parameters: Parameters, owner: type) -> Any:
        return json.loads(parameters.node.GetParameter(self.key) or self.default)

    def __set__(self, parameters: Parameters, value: Any) -> None:
        parameters.node.SetParameter(self.key, json.dumps(value))


class NodeReference(_Field):
    def __get__(self, parameters: Parameters, owner: type) -> Any:
        return parameters.node.GetNodeReference(self.key)

    def __set__(self, parameters: Parameters, node: Any) -> None:
        parameters.node.SetNodeReferenceID(self.key, node.GetID() if node else None)


class NodePairs(_Field):
    """A list of (volume, labels) pairs.

    Each pair has its own reference roles, so that deleting either of its nodes removes only that pair.
    """

    def __get__(self, parameters: Parameters, owner: type) -> list[NodePair]:
        pairs = [tuple(map(parameters.node.GetNodeReference, roles)) for roles in self._getRoles(parameters)]
        return [(volume, labels) for volume, labels in pairs if volume and labels]

    def __set__(self, parameters: Parameters, pairs: Sequence[NodePair]) -> None:
        node = parameters.node
        with slicer.util.NodeModify(node):
            for roles in self._getRoles(parameters):
                for role in roles:
                    node.RemoveNodeReferenceIDs(role)
            node.SetParameter(self.key, str(len(pairs)))
            for roles, pair in zip(self._getRoles(parameters), pairs, strict=True):
                for role, member in zip(roles, pair, strict=True):
                    node.SetNodeReferenceID(role, member.GetID())

    def _getRoles(self, parameters: Parameters) -> list[tuple[str, str]]:
        count = int(parameters.node.GetParameter(self.key) or 0)
        return [(f"{self.key}{index}Volume", f"{self.key}{index}Labels") for index in range(count)]
