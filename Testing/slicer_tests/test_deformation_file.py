"""Slicer's own reader and resampler reproduce `propagate`'s warped CT from its transform file."""

import slicer
import vtk

import boneatlas
from support.oblique_pair import create_oblique_pair


def resample_in_slicer(moving, reference, transform):
    index_to_world, world_to_index, chain = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4(), vtk.vtkGeneralTransform()
    reference.GetIJKToRASMatrix(index_to_world)
    moving.GetRASToIJKMatrix(world_to_index)
    chain.PostMultiply()
    for step in (index_to_world, transform.GetTransformFromParent(), world_to_index):
        chain.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(moving.GetImageData())
    reslice.SetResliceTransform(chain)
    reslice.SetInterpolationModeToLinear()
    reslice.SetOutputExtent(reference.GetImageData().GetExtent())
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetBackgroundLevel(-1000)
    reslice.Update()
    resampled = slicer.vtkMRMLScalarVolumeNode()
    resampled.SetAndObserveImageData(reslice.GetOutput())
    return slicer.util.arrayFromVolume(resampled).astype(float)


def test_propagate_writes_a_deformation_that_slicer_applies_alike(empty_scene, tmp_path):
    pair = create_oblique_pair()
    boneatlas.write_volume(pair.ct, tmp_path / "ct.nii.gz")
    boneatlas.propagate(pair.ct, pair.mr, tmp_path / "out", labels=pair.labels)
    ct = slicer.util.loadVolume(str(tmp_path / "ct.nii.gz"))
    warped_ct = slicer.util.loadVolume(str(tmp_path / "out" / "warped_ct.nii.gz"))
    transform = slicer.util.loadTransform(str(tmp_path / "out" / "deformation.h5"))

    errors = abs(resample_in_slicer(ct, warped_ct, transform) - slicer.util.arrayFromVolume(warped_ct))

    # Slicer interpolates the field cubically, which shows only where it bends sharply.
    assert errors.mean() < 0.5
    assert (errors >= 8).mean() < 0.01
