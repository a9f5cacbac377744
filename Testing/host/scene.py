"""slicer-core's scene with the module logics that the application would attach to it."""

from types import SimpleNamespace

import slicer
import vtk

LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Terminologies": slicer.vtkSlicerTerminologiesModuleLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Transforms": slicer.vtkSlicerTransformLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Tables": slicer.vtkSlicerTablesLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
    "Cameras": slicer.vtkSlicerCamerasModuleLogic,
}
VIEW_PIXELS = 480
SLICE_VIEWS = ("Red", "Green", "Yellow")


def create_scene(cache_directory):
    """Set `slicer.mrmlScene` and `slicer.modules`, and return the application logic."""
    scene = slicer.mrmlScene = slicer.vtkMRMLScene()
    cache, data_io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(cache_directory))
    data_io.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(data_io)
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    slicer.modules = SimpleNamespace()
    # slicer-core lacks the colour and terminology files that these logics look for.
    vtk.vtkObject.GlobalWarningDisplayOff()
    for name, logic_class in LOGICS.items():
        logic = logic_class()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    slicer.modules.colors.logic().AddDefaultColorNodes()
    vtk.vtkObject.GlobalWarningDisplayOn()
    for name in ("GenericColors", "GenericAnatomyColors"):
        table = slicer.vtkMRMLColorTableNode()
        table.SetTypeToLabels()
        table.SetSingletonTag(f"File{name}.txt")
        table.SaveWithSceneOff()
        scene.AddNode(table)
    slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy(scene)
    # In the application, the subject hierarchy's Qt plug-ins add and remove these items.
    scene.AddObserver(scene.NodeAddedEvent, _add_to_hierarchy)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _remove_from_hierarchy)
    return application


@vtk.calldata_type(vtk.VTK_OBJECT)
def _add_to_hierarchy(scene, event, node):
    if node.IsA("vtkMRMLStorableNode") and not node.GetHideFromEditors() and not scene.IsBatchProcessing():
        hierarchy = scene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_from_hierarchy(scene, event, node):
    if not scene.IsClosing() and (item := scene.GetSubjectHierarchyNode().GetItemByDataNode(node)):
        scene.GetSubjectHierarchyNode().RemoveItem(item, False, False)


def create_views(application):
    """Add three slice views and a 3D view, and return the layout logic and the slice logics."""
    layout, slices = slicer.vtkMRMLLayoutLogic(), vtk.vtkCollection()
    layout.SetMRMLScene(slicer.mrmlScene)
    layout.GetLayoutNode().SetViewArrangement(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    for name in SLICE_VIEWS:
        logic = slicer.vtkMRMLSliceLogic()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(slicer.mrmlScene)
        logic.SetSliceNode(slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"))
        logic.ResizeSliceNode(VIEW_PIXELS, VIEW_PIXELS)
        slices.AddItem(logic)
    application.SetSliceLogics(slices)
    return layout, slices
