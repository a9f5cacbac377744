"""Images of the slice and 3D views, rendered off screen by Slicer's own displayable managers."""

from functools import cache

import numpy as np
import slicer
import vtk
from PIL import Image
from vtk.util import numpy_support

from host.scene import VIEW_PIXELS as SIZE

SLICE_MANAGERS = ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLMarkupsDisplayableManager")
THREE_D_MANAGERS = ("vtkMRMLSegmentationsDisplayableManager3D",)


def render_slice_view(name):
    """Render the slice view `name`: Red, Green or Yellow."""
    logic = slicer.app.applicationLogic().GetSliceLogicByLayoutName(name)
    window, mapper, _group = _get_slice_window(logic)
    mapper.SetInputConnection(logic.GetImageDataConnection())
    return _capture_window(window)


def render_3d_view(direction=(-1.0, 0.6, 0.15)):
    """Render the 3D view from `direction`, in RAS."""
    window, renderer, _group = _get_3d_window()
    camera = renderer.GetActiveCamera()
    camera.SetFocalPoint(0, 0, 0)
    camera.SetPosition(direction)
    camera.SetViewUp(0, 0, 1)
    renderer.ResetCamera()
    camera.Zoom(1.1)
    return _capture_window(window)


def tile_images(images, columns):
    row_count = -(-len(images) // columns)
    montage = Image.new("RGB", (columns * (SIZE + 2) - 2, row_count * (SIZE + 2) - 2), "gray")
    for index, image in enumerate(images):
        montage.paste(image, (index % columns * (SIZE + 2), index // columns * (SIZE + 2)))
    return montage


def render_four_up():
    return tile_images(
        [render_slice_view("Red"), render_3d_view(), render_slice_view("Green"), render_slice_view("Yellow")],
        columns=2,
    )


@cache
def _get_slice_window(logic):
    factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
    mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    actor.GetProperty().SetDisplayLocationToBackground()
    # The image must be drawn first, or translucent fills are blended with black.
    renderer = vtk.vtkRenderer()
    renderer.AddViewProp(actor)
    window, group = _create_window(renderer, factory, SLICE_MANAGERS, logic.GetSliceNode())
    return window, mapper, group


@cache
def _get_3d_window():
    factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
    view = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLViewNode")
    renderer = vtk.vtkRenderer()
    window, group = _create_window(renderer, factory, THREE_D_MANAGERS, view)
    renderer.GradientBackgroundOn()
    renderer.SetBackground(view.GetBackgroundColor())
    renderer.SetBackground2(view.GetBackgroundColor2())
    return window, renderer, group


def _create_window(renderer, factory, managers, view_node):
    factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
    for manager in managers:
        if not factory.IsDisplayableManagerRegistered(manager):
            factory.RegisterDisplayableManager(manager)
    window = vtk.vtkRenderWindow()
    window.SetOffScreenRendering(True)
    window.SetMultiSamples(0)
    window.SetSize(SIZE, SIZE)
    window.AddRenderer(renderer)
    window.SetInteractor(vtk.vtkGenericRenderWindowInteractor())
    group = slicer.vtkMRMLDisplayableManagerGroup()
    group.Initialize(factory, renderer)
    group.SetMRMLDisplayableNode(view_node)
    return window, group


def _capture_window(window):
    window.Render()
    grabber = vtk.vtkWindowToImageFilter()
    grabber.SetInput(window)
    grabber.ReadFrontBufferOff()
    grabber.Update()
    pixels = numpy_support.vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
    return Image.fromarray(np.flipud(pixels.reshape(SIZE, SIZE, 3)))
