"""Round trips from nodes to the engine's readers and from its writers to nodes preserve positions."""

import numpy as np
import pytest
import slicer
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.common.anatomy import KNOWN_BONES, get_colour
from boneatlas.common.errors import InputError, OutputError
from boneatlas.core.volume import LabelMap
from boneatlas.datasets.cases import find_cases
from boneatlas.io.images import read_volume
from boneatlas.io.labels import read_labels, write_labels
from boneatlas.scene.frames import VolumeFrame, convertIjkToWorld
from boneatlas.scene.images import readImage, writeVolume
from boneatlas.scene.libraries import SceneLibrary, addCase
from boneatlas.scene.segmentations import (
    createEnclosingFrame,
    getReferenceVolume,
    getSegments,
    isReplaceable,
    loadSegmentation,
    writeLabels,
)
from boneatlas.scene.terminology import createTerminologyEntry, loadTerminology
from boneatlas.scene.views import showResult
from support import scenes
from support.scenes import (
    BLOCK,
    TRANSFORMS,
    add_block_volume,
    add_segmentation,
    get_bright_mask,
    get_segment_mask,
    set_parent_transform,
)

pytestmark = pytest.mark.usefixtures("empty_scene")
angles = st.tuples(*[st.floats(-180, 180)] * 3)
shifts = st.tuples(*[st.floats(-500, 500)] * 3)
spacings = st.tuples(st.sampled_from([-1.1, 0.7]), st.floats(0.4, 2), st.floats(0.5, 6))


def compute_ras_centroid(volume, mask):
    """Return the centroid of `mask` according to the engine's grid, in RAS."""
    lps = volume.grid.index_to_world @ [*np.argwhere(mask).mean(axis=0), 1]
    return lps[:3] * (-1, -1, 1)


def run_round_trip(volume, directory, value=1, name="C1", output=None):
    frame = VolumeFrame(volume)
    engine_volume = read_volume(writeVolume(frame, directory / "mr.nrrd"))
    labels = np.where(engine_volume.array > 100, value, 0).astype(np.min_scalar_type(value))
    write_labels(LabelMap(labels, engine_volume.grid, {value: name}), directory)
    return engine_volume, loadSegmentation(frame, directory, "Result", output)


@given(angles, shifts, spacings, angles, shifts)
def test_write_volume_stores_the_displayed_pose(
    tmp_path_factory, rotation, origin, spacing, parent_rotation, shift
):
    volume = add_block_volume(ijk_to_ras=scenes.create_matrix(rotation, origin, spacing))
    set_parent_transform(scenes.add_linear_transform(scenes.create_matrix(parent_rotation, shift)), volume)
    engine_volume, result = run_round_trip(volume, tmp_path_factory.mktemp("case"))
    assert compute_ras_centroid(engine_volume, engine_volume.array > 100) == pytest.approx(
        scenes.compute_world_centroid(volume, get_bright_mask(volume)), abs=1e-3
    )
    assert np.array_equal(get_segment_mask(result, "C1", volume), get_bright_mask(volume))


@pytest.mark.parametrize("transform_name", TRANSFORMS)
def test_load_segmentation_aligns_with_the_volume(tmp_path, transform_name):
    volume = add_block_volume()
    set_parent_transform(TRANSFORMS[transform_name](), volume)
    engine_volume, result = run_round_trip(volume, tmp_path)
    expected_centroid = scenes.compute_world_centroid(volume, get_bright_mask(volume))
    assert result.GetSegmentCenterRAS("Segment_1") == pytest.approx(expected_centroid, abs=0.01)
    assert np.array_equal(get_segment_mask(result, "C1", volume), get_bright_mask(volume))
    assert getReferenceVolume(result) == volume
    frame, lps = (
        VolumeFrame(volume),
        compute_ras_centroid(engine_volume, engine_volume.array > 100) * (-1, -1, 1),
    )
    assert convertIjkToWorld(volume, frame.convertFilePointToIjk(lps)) == pytest.approx(
        expected_centroid, abs=1e-3
    )
    assert frame.convertWorldToFilePoint(expected_centroid) == pytest.approx(lps, abs=0.01)


def test_write_volume_stores_a_rotation_nested_in_a_spline_transform(tmp_path):
    volume = add_block_volume()
    set_parent_transform(scenes.add_nested_transform(), volume)
    engine_volume, _ = run_round_trip(volume, tmp_path)
    assert compute_ras_centroid(engine_volume, engine_volume.array > 100) == pytest.approx(
        scenes.compute_world_centroid(volume, get_bright_mask(volume)), abs=1.5
    )


@pytest.mark.parametrize("image_kind", ["none", "rigid", "spline"])
@pytest.mark.parametrize("labels_kind", ["none", "mirrored", "spline", "nested"])
def test_add_case_aligns_the_labels_with_the_image(tmp_path, image_kind, labels_kind):
    """The labels are drawn on another grid, under a transform of their own, where the block is shown."""
    volume = add_block_volume()
    set_parent_transform(TRANSFORMS[image_kind](), volume)
    parent, centre = TRANSFORMS[labels_kind](), [0.0] * 3
    canvas = slicer.util.addVolumeFromArray(np.zeros((21, 21, 21), np.uint8))
    set_parent_transform(parent, canvas)
    canvas.TransformPointFromWorld(scenes.compute_world_centroid(volume, get_bright_mask(volume)), centre)
    canvas.SetOrigin(np.subtract(centre, 10))
    labels = add_segmentation(canvas, C1=np.s_[7:14, 7:14, 7:14])
    addCase(tmp_path, "case", (volume, labels), "mr")
    (case,) = find_cases(tmp_path)
    mr, bones = read_volume(case.mr), case.read_labels()
    assert bones.names == {1: "C1"}
    assert compute_ras_centroid(bones, bones.array) == pytest.approx(
        compute_ras_centroid(mr, mr.array > 100), abs=0.7
    )


@pytest.mark.parametrize("value", [1, 255, 300, 70_000])
def test_load_segmentation_sets_name_value_colour_and_term(tmp_path, value):
    volume = add_block_volume()
    _, result = run_round_trip(volume, tmp_path, value, "L2")
    (segment,) = getSegments(result)
    assert (segment.GetName(), segment.GetLabelValue()) == ("L2", value)
    assert segment.GetColor() == pytest.approx(get_colour("L2"))
    assert "SCT^14293000^L2 vertebra" in segment.GetTerminology()
    assert np.array_equal(get_segment_mask(result, "L2", volume), get_bright_mask(volume))


def test_create_terminology_entry_uses_dicom_codes_that_slicer_resolves():
    from pydicom.sr.codedict import codes

    published = {getattr(codes.SCT, name).value for name in codes.SCT.dir()}
    loadTerminology()
    logic = slicer.modules.terminologies.logic()
    for name in {*KNOWN_BONES, "left femur", "clavicle_right"} - {"T13", "L6"}:
        entry = slicer.vtkSlicerTerminologyEntry()
        assert logic.DeserializeTerminologyEntry(createTerminologyEntry(name), entry)
        term, category = entry.GetTypeObject(), entry.GetCategoryObject()
        assert term.GetCodeMeaning().split()[0].casefold() in name.casefold()
        assert term.GetCodeValue() in published
        assert logic.GetNumberOfTypesInTerminologyCategory(entry.GetTerminologyContextName(), category) > 0
    assert "~SCT^7771000^Left~" in createTerminologyEntry("femur_left")
    assert "~SCT^85756007^Tissue~SCT^85756007^Tissue~" in createTerminologyEntry("tumour")


@pytest.mark.parametrize("name", ['=1+1, "x"', "K\u00f6rper; 1", "<b>"])
def test_write_labels_preserves_special_characters_in_names(tmp_path, name):
    volume = add_block_volume()
    _, result = run_round_trip(volume, tmp_path, name=name)
    assert read_labels(writeLabels(result, VolumeFrame(volume), tmp_path / "again")).names == {1: name}


def test_load_segmentation_adds_the_node_to_the_images_study(tmp_path):
    volume, hierarchy = add_block_volume(), slicer.mrmlScene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "Study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume), study)
    _, result = run_round_trip(volume, tmp_path)
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(result)) == study


EDITS = {
    "paint": lambda node, volume: scenes.paint_segment(node, "Segment_1", volume, np.s_[4:9, 14:21, 5:13]),
    "shift": lambda node, volume: scenes.paint_segment(node, "Segment_1", volume, np.s_[4:9, 14:21, 6:13]),
    "rename": lambda node, volume: getSegments(node)[0].SetName("C2"),
    "recolour": lambda node, volume: getSegments(node)[0].SetColor(0, 0, 1),
    "add": lambda node, volume: node.GetSegmentation().AddEmptySegment("", "mine"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_load_segmentation_keeps_an_edited_result(tmp_path, edit):
    volume = add_block_volume()
    _, result = run_round_trip(volume, tmp_path)
    result.CreateClosedSurfaceRepresentation()
    assert run_round_trip(volume, tmp_path, output=result)[1] == result
    EDITS[edit](result, volume)
    assert run_round_trip(volume, tmp_path, output=result)[1] != result


def test_is_replaceable_accepts_only_an_unedited_result_of_the_same_image(tmp_path):
    volume = add_block_volume()
    _, result = run_round_trip(volume, tmp_path)
    assert not isReplaceable(result, add_block_volume("Another patient"))
    assert not isReplaceable(add_segmentation(volume), volume)
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(tmp_path / "scene.mrb")
    assert isReplaceable(slicer.util.getNode("Result"), slicer.util.getNode("MR"))


def test_write_labels_accepts_a_label_map_node(tmp_path):
    volume = add_block_volume()
    label_map = slicer.util.addVolumeFromArray(
        get_bright_mask(volume) * np.int16(7), scenes.OBLIQUE_IJK_TO_RAS, "Map", "vtkMRMLLabelMapVolumeNode"
    )
    assert read_labels(writeLabels(label_map, VolumeFrame(volume), tmp_path / "a")).names == {7: "label 7"}
    slicer.modules.segmentations.logic().ExportAllSegmentsToLabelmapNode(
        add_segmentation(volume, T3=BLOCK), label_map
    )
    named = read_labels(writeLabels(label_map, VolumeFrame(volume), tmp_path / "b"))
    assert named.names == {1: "T3"}
    assert np.array_equal(named.array > 0, get_bright_mask(volume))


def test_write_labels_keeps_the_names_of_overlapping_segments(tmp_path):
    volume = add_block_volume()
    labels = add_segmentation(volume, C1=BLOCK)
    labels.GetSegmentation().CopySegmentFromSegmentation(
        (other := add_segmentation(volume, C2=np.s_[8:12, 14:21, 5:12])).GetSegmentation(),
        other.GetSegmentation().GetNthSegmentID(0),
    )
    assert labels.GetSegmentation().GetNumberOfLayers() == 2
    written = read_labels(writeLabels(labels, VolumeFrame(volume), tmp_path))
    assert {name: (written.array == value).sum() for value, name in written.names.items()} == {
        "C1": 196,
        "C2": 196,
    }


def test_write_labels_keeps_a_bone_under_a_later_segment(tmp_path):
    volume = add_block_volume()
    labels = add_segmentation(volume, C1=BLOCK)
    body = add_segmentation(volume, body=np.s_[2:12, 10:24, 2:16]).GetSegmentation()
    labels.GetSegmentation().CopySegmentFromSegmentation(body, body.GetNthSegmentID(0))
    written = read_labels(writeLabels(labels, VolumeFrame(volume), tmp_path))
    assert written.names == {1: "C1", 2: "body"}
    assert np.array_equal(written.array == 1, get_bright_mask(volume))


def test_load_segmentation_restores_the_voxels_of_a_sheared_volume(tmp_path):
    volume = add_block_volume()
    ijk_to_ras = np.diag([1.0, 1, 3, 1])
    ijk_to_ras[1, 2] = 1.5
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
    _, result = run_round_trip(volume, tmp_path)
    voxels, file_matrix = readImage(tmp_path / "labels.nii.gz")
    assert np.array_equal(voxels > 0, get_bright_mask(volume))
    np.testing.assert_allclose(file_matrix, ijk_to_ras, atol=1e-6)
    written = read_labels(writeLabels(result, VolumeFrame(volume), tmp_path / "written"))
    assert np.array_equal(written.array > 0, get_bright_mask(volume))


def test_load_segmentation_accepts_a_result_without_bone(tmp_path):
    volume = add_block_volume()
    _, result = run_round_trip(volume, tmp_path)
    slicer.util.arrayFromVolume(volume)[:] = np.arange(32)
    assert getSegments(run_round_trip(volume, tmp_path, output=result)[1]) == []
    showResult(result)


def test_create_enclosing_frame_contains_every_segmentation(tmp_path):
    volume = add_block_volume()
    nodes = [add_segmentation(volume), add_segmentation(volume, C1=np.s_[15:20, 0:4, 28:32])]
    frame = createEnclosingFrame(nodes)
    counts = [read_labels(writeLabels(node, frame, tmp_path)).array.sum() for node in nodes]
    assert counts == [5 * 7 * 7, 5 * 4 * 4]


def test_scene_library_creates_unique_and_valid_directory_names():
    names = ["../x", "MR", "mr", "MR", "nul", "", "-a"]
    pairs = [(add_block_volume(), None) for _ in names]
    for (volume, _), name in zip(pairs, names, strict=True):
        volume.SetName(name)
    assert list(SceneLibrary(pairs, "mr").getCaseStates()) == [
        "_x",
        "MR",
        "mr 2",
        "MR 3",
        "nul_",
        "case",
        "-a",
    ]


def test_add_case_is_atomic(tmp_path):
    volume = add_block_volume()
    pair = (volume, add_segmentation(volume))
    addCase(tmp_path, "first", pair, "mr")
    distant_labels = add_segmentation(add_block_volume(ijk_to_ras=scenes.create_matrix(shift=(900, 0, 0))))
    empty = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    for name, nodes, expected_message in [
        ("first", pair, "already exists"),
        ("../second", pair, "not a valid directory name"),
        ("second", (volume, distant_labels), "no labelled voxel inside"),
        ("second", (volume, empty), "is empty"),
        ("second", (volume, volume), "Expected a segmentation"),
    ]:
        with pytest.raises(OutputError if name == "first" else InputError, match=expected_message):
            addCase(tmp_path, name, nodes, "mr")
    assert [entry.name for entry in tmp_path.iterdir()] == ["first"]
