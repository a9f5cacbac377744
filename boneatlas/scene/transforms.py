"""Loading the worker's transform files into transform nodes."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from boneatlas.common.errors import CorruptFileError
from boneatlas.scene.frames import Frame
from boneatlas.scene.images import attachToSource


def loadTransform(path: Path, node: Any, source: Frame | None, target: Frame) -> None:
    """Set `node` to map the local coordinates of `source` to those of `target`, and attach it to `target`.

    If `source` is None, the transform maps from the atlas's coordinates.
    """
    stored, storage = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(str(path))
    if not storage.ReadData(stored):
        raise CorruptFileError(_("The result {path} is missing or corrupt. Run again.").format(path=path))
    sourceToFile = np.linalg.inv(source.fileToRas) if source else np.eye(4)
    fileToTarget = target.fileToRas
    if stored.IsLinear():
        slicer.util.updateTransformMatrixFromArray(
            node, fileToTarget @ slicer.util.arrayFromTransformMatrix(stored) @ sourceToFile
        )
    else:
        # The file stores the resampling direction (from parent). Only that direction is exact and can be
        # saved again.
        fromParent = vtk.vtkGeneralTransform()
        fromParent.PostMultiply()
        for transform in (
            _createInverseTransform(fileToTarget),
            stored.GetTransformFromParent(),
            _createInverseTransform(sourceToFile),
        ):
            if transform:
                fromParent.Concatenate(transform)
        node.SetAndObserveTransformFromParent(fromParent)
    attachToSource(node, target.node)


def _createInverseTransform(matrix: np.ndarray) -> Any:
    """Return the inverse of `matrix`, or None for the identity so that a grid transform stays one."""
    if np.allclose(matrix, np.eye(4)):
        return None
    transform = vtk.vtkTransform()
    transform.SetMatrix(np.linalg.inv(matrix).ravel())
    return transform
