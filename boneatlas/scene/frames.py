"""Coordinate conversion between a node, the world and the files that the worker reads.

Voxels are never resampled for a parent transform. The file's header receives the displayed pose, and the
result is loaded on the node's own voxel grid, under the node's own transform. The result is therefore aligned
with the anatomy under any non-linear transform, and follows later changes to the transform.
"""

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from boneatlas.common.errors import InputError

type Point = Sequence[float]
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def getTransformBetween(source: Any, target: Any) -> Any:
    """Return the transform from the local RAS coordinates of `source` to those of `target`.

    None denotes world coordinates.
    """
    transform = vtk.vtkGeneralTransform()
    parents = [node.GetParentTransformNode() if node else None for node in (source, target)]
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*parents, transform)
    return transform


def _getMatrixBetween(source: Any, target: Any) -> np.ndarray:
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(getTransformBetween(source, target), linear):
        message = _("A non-linear transform lies between {source} and {target}. Harden it first.")
        raise InputError(message.format(source=source.GetName(), target=target.GetName()))
    return np.asarray(slicer.util.arrayFromVTKMatrix(linear.GetMatrix()))


def transformPoint(matrix: np.ndarray, point: Point) -> list[float]:
    return [float(value) for value in (matrix @ [*point, 1.0])[:3]]


def getIjkToRas(volume: Any) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def convertIjkToWorld(volume: Any, ijk: Point) -> list[float]:
    """Return the world RAS position, in millimetres, at which the voxel `ijk` is currently displayed."""
    return list(getTransformBetween(volume, None).TransformPoint(transformPoint(getIjkToRas(volume), ijk)))


class Frame:
    """A voxel grid that is attached to a node.

    Attributes:
        node: The node whose parent transform applies to the grid.
        shape: The voxel counts in array order, `(k, j, i)`.
        ijkToFile: The `(4, 4)` matrix from voxel indices to the RAS coordinates of the worker's files.
    """

    def __init__(self, node: Any, ijkToRas: np.ndarray, shape: Sequence[int]) -> None:
        self.node = node
        self.shape = tuple(shape)
        self._ijkToRas = ijkToRas
        self.ijkToFile = self._computeWorldPose() @ ijkToRas

    @property
    def ijkToRas(self) -> np.ndarray:
        """The matrix from voxel indices to the node's local RAS coordinates, before its parent transform."""
        return self._ijkToRas

    @property
    def fileToRas(self) -> np.ndarray:
        return np.asarray(self.ijkToRas @ np.linalg.inv(self.ijkToFile))

    def convertFilePointToIjk(self, lps: Point) -> list[float]:
        return transformPoint(np.linalg.inv(self.ijkToFile) @ LPS_TO_RAS, lps)

    def convertWorldToFilePoint(self, world: Point) -> list[float]:
        """Convert a world RAS position to the LPS coordinates of the worker's files."""
        ras = getTransformBetween(None, self.node).TransformPoint(world)
        return transformPoint(LPS_TO_RAS @ np.linalg.inv(self.fileToRas), ras)

    def checkCurrent(self) -> None:
        """Raise `InputError` if a result for this frame no longer matches its node."""

    def _computeWorldPose(self) -> np.ndarray:
        """Return the parent transform's matrix if it is linear, and otherwise a least-squares rigid fit."""
        parent = self.node.GetParentTransformNode()
        if not parent:
            return np.eye(4)
        if parent.IsTransformToWorldLinear():
            return np.asarray(slicer.util.arrayFromTransformMatrix(parent, True))
        toWorld = getTransformBetween(self.node, None)
        source, target = vtk.vtkPoints(), vtk.vtkPoints()
        for ijk in itertools.product(*(np.linspace(0, size - 1, 5) for size in reversed(self.shape))):
            ras = transformPoint(self._ijkToRas, ijk)
            source.InsertNextPoint(ras)
            target.InsertNextPoint(toWorld.TransformPoint(ras))
        rigidFit = vtk.vtkLandmarkTransform()
        rigidFit.SetModeToRigidBody()
        rigidFit.SetSourceLandmarks(source)
        rigidFit.SetTargetLandmarks(target)
        rigidFit.Update()
        return np.asarray(slicer.util.arrayFromVTKMatrix(rigidFit.GetMatrix()))


class VolumeFrame(Frame):
    """The voxel grid of a volume node.

    The file coordinates are world coordinates or, for an exact alignment with the node `relativeTo`, the
    local coordinates of that node.
    """

    def __init__(self, volume: Any, relativeTo: Any = None) -> None:
        if not isinstance(volume, slicer.vtkMRMLScalarVolumeNode):
            message = _("Expected a volume node, not {value}. Load the image with slicer.util.loadVolume.")
            raise InputError(message.format(value=type(volume).__name__))
        image = volume.GetImageData()
        if not image or not image.GetPointData().GetScalars() or image.GetNumberOfScalarComponents() != 1:
            message = _("{name} is empty or has several components per voxel. Choose a scalar volume.")
            raise InputError(message.format(name=volume.GetName()))
        super().__init__(volume, getIjkToRas(volume), image.GetDimensions()[::-1])
        if relativeTo:
            self.ijkToFile = _getMatrixBetween(volume, relativeTo) @ self.ijkToRas
        self._verifiedMTime = image.GetMTime()
        self._checksum = self._computeChecksum()

    @property
    def ijkToRas(self) -> np.ndarray:
        # Hardening a linear transform changes the matrix and leaves the voxel values unchanged.
        return getIjkToRas(self.node)

    def isCurrent(self) -> bool:
        """Return whether the node is still in the scene and its voxels are unchanged."""
        image = self.node.GetImageData()
        if not image or not slicer.mrmlScene.IsNodePresent(self.node):
            return False
        if image.GetMTime() != self._verifiedMTime and self._computeChecksum() == self._checksum:
            self._verifiedMTime = image.GetMTime()
        return bool(image.GetMTime() == self._verifiedMTime)

    def checkCurrent(self) -> None:
        if not self.isCurrent():
            message = _("{name} has changed since it was read, so the result does not match. Run again.")
            raise InputError(message.format(name=self.node.GetName()))

    def _computeChecksum(self) -> tuple[tuple[int, ...], int]:
        voxels = slicer.util.arrayFromVolume(self.node)
        return voxels.shape, zlib.crc32(voxels)
