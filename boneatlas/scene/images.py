"""Writing volume nodes for the worker, and loading the images that it writes."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
import vtkTeem
from slicer.i18n import tr as _
from vtk.util import numpy_support

from boneatlas.common.errors import CorruptFileError, OutputError
from boneatlas.common.files.nifti_shear import ShearedLayout
from boneatlas.scene.frames import Frame, VolumeFrame

SOURCE_ROLE = "BoneAtlas.Source"


def getVoxelArray(image: Any) -> np.ndarray:
    """Return a view of the voxels of a `vtkImageData`, indexed `[k, j, i]`."""
    scalars = image.GetPointData().GetScalars()
    return np.asarray(numpy_support.vtk_to_numpy(scalars)).reshape(image.GetDimensions()[::-1])


def writeImage(image: Any, frame: Frame, path: Path, compress: bool = False) -> Path:
    """Write `image` as NRRD, which stores the geometry in full precision and no other node metadata."""
    writer = vtkTeem.vtkTeemNRRDWriter()
    writer.SetFileName(str(path))
    writer.SetInputData(image)
    writer.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(frame.ijkToFile))
    writer.vtkSetSpaceToLPS()
    writer.SetMeasurementFrameMatrix(None)
    writer.SetUseCompression(compress)
    writer.Write()
    if writer.GetWriteError():
        raise OutputError(_("{path} could not be written. Check the free disk space.").format(path=path))
    return path


def writeVolume(frame: VolumeFrame, path: Path, compress: bool = False) -> Path:
    return writeImage(frame.node.GetImageData(), frame, path, compress)


def readImage(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels and the IJK-to-RAS matrix of a NIfTI result, in the file's own axis order.

    Slicer's volume loader would not restore a sheared grid, and would reorder a left-handed one.
    """
    reader = vtk.vtkNIFTIImageReader()
    if not reader.CanReadFile(str(path)):
        raise CorruptFileError(_("The result {path} is missing or corrupt. Run again.").format(path=path))
    reader.SetFileName(str(path))
    reader.Update()
    voxels = getVoxelArray(reader.GetOutput())
    if reader.GetQFac() < 0:
        voxels = voxels[::-1]  # VTK has reversed the slices.
    slope, intercept = reader.GetRescaleSlope(), reader.GetRescaleIntercept()
    if slope and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * slope + intercept
    header, ijkToRas = reader.GetNIFTIHeader(), np.eye(4)
    ijkToRas[:3] = header.GetSRowX(), header.GetSRowY(), header.GetSRowZ()
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        layout = ShearedLayout.read_extension(file, voxels.shape, ijkToRas)
    return (layout.restore_rows(voxels), np.array(layout.affine)) if layout else (voxels, ijkToRas)


def loadVolume(path: Path, name: str) -> Any:
    return slicer.util.addVolumeFromArray(*readImage(path), slicer.mrmlScene.GenerateUniqueName(name))


def loadVolumeOnFrame(frame: Frame, path: Path, name: str) -> Any:
    """Load a result that is on the voxel grid of `frame` as a volume node."""
    frame.checkCurrent()
    voxels, _ijkToFile = readImage(path)
    volume = slicer.util.addVolumeFromArray(voxels, frame.ijkToRas, name)
    volume.SetNodeReferenceID(SOURCE_ROLE, frame.node.GetID())
    attachToSource(volume, frame.node)
    return volume


def attachToSource(node: Any, source: Any) -> None:
    """Give `node` the parent transform and the subject hierarchy parent of `source`."""
    if node.IsA("vtkMRMLTransformableNode"):
        node.SetAndObserveTransformNodeID(source.GetTransformNodeID())
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item, sourceItem = hierarchy.GetItemByDataNode(node), hierarchy.GetItemByDataNode(source)
    if item and sourceItem:
        hierarchy.SetItemParent(item, hierarchy.GetItemParent(sourceItem))
