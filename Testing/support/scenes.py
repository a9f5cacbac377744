"""Small scenes for tests of the Slicer layer, and positions as Slicer itself computes them."""

from pathlib import Path

import numpy as np
import slicer
import vtk
from scipy.spatial.transform import Rotation

from boneatlas.scene.worker import Worker

FAKE_WORKER = Worker(Path(__file__).with_name("fake_worker.py"))
SHAPE = (20, 26, 32)
BLOCK = np.s_[4:9, 14:21, 5:12]


def create_matrix(degrees=(0, 0, 0), shift=(0, 0, 0), scale=(1, 1, 1)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ np.diag(scale)
    matrix[:3, 3] = shift
    return matrix


OBLIQUE_IJK_TO_RAS = create_matrix((12, -20, 35), (-30, 18, 44), (1.2, 1.5, 2.5))


def add_block_volume(name="MR", ijk_to_ras=OBLIQUE_IJK_TO_RAS):
    """Add a volume with a bright block that lies off every symmetry axis of the grid."""
    voxels = np.full(SHAPE, 10, np.int16)
    voxels[BLOCK] = 200
    return slicer.util.addVolumeFromArray(voxels, ijk_to_ras, name)


def add_segmentation(volume, name="Labels", **blocks):
    """Add a segmentation with Slicer's own functions. Each keyword names a segment and gives its slices."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for segment, block in (blocks or {"C1": BLOCK}).items():
        paint_segment(node, node.GetSegmentation().AddEmptySegment("", segment), volume, block)
    return node


def paint_segment(segmentation, segment_id, volume, block):
    voxels = np.zeros(slicer.util.arrayFromVolume(volume).shape, np.uint8)
    voxels[block] = 1
    slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, segmentation, segment_id, volume)


def get_segment_mask(segmentation, name, volume):
    segment_id = segmentation.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, segment_id, volume) > 0


def get_bright_mask(volume):
    return slicer.util.arrayFromVolume(volume) > 100


def add_linear_transform(matrix):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(node, matrix)
    return node


def add_spline_transform(centre=(0, 0, 0), radius=120.0, centre_displacement=(9, -7, 5), shift=(25, 0, -15)):
    """Add a thin-plate spline that moves a cube by `shift`, and its centre by `centre_displacement` more."""
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    for corner in np.ndindex(2, 2, 2):
        point = np.add(centre, radius * (2 * np.array(corner) - 1))
        source.InsertNextPoint(point)
        target.InsertNextPoint(point + shift)
    source.InsertNextPoint(centre)
    target.InsertNextPoint(np.add(centre, shift) + centre_displacement)
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    return node


def add_nested_transform():
    inner = add_spline_transform()
    inner.SetAndObserveTransformNodeID(add_linear_transform(create_matrix((0, 90, 0), (5, 5, 5))).GetID())
    return inner


TRANSFORMS = {
    "none": lambda: None,
    "rigid": lambda: add_linear_transform(create_matrix((25, 0, -40), (10, 70, -30))),
    "mirrored": lambda: add_linear_transform(create_matrix(scale=(-1, 1, 1))),
    "stretched": lambda: add_linear_transform(create_matrix(scale=(1.3, 1, 0.8))),
    "spline": add_spline_transform,
    "nested": add_nested_transform,
}


def set_parent_transform(transform, *nodes):
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform and transform.GetID())


def compute_world_centroid(volume, mask):
    matrix, world = vtk.vtkMatrix4x4(), [0.0] * 3
    volume.GetIJKToRASMatrix(matrix)
    volume.TransformPointToWorld(matrix.MultiplyPoint([*np.argwhere(mask).mean(axis=0)[::-1], 1])[:3], world)
    return np.array(world)


def get_slice_centre(name="Red"):
    view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
    return slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]


def create_placeholder_library(directory, names=("a", "b")):
    """Create a library of empty files, which suffices because the fake worker reads no atlas."""
    for name in names:
        (directory / name).mkdir(parents=True)
        for role in ("mr", "labels"):
            (directory / name / f"{role}.nrrd").touch()
    return directory
