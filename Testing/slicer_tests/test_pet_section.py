"""Attenuation maps, the PET comparison and export, from the Bone Atlas Fusion panel."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer
from host.dicom import import_series
from host.interaction import click, click_and_wait, enter_text, select_item, wait_until

from boneatlas import Grid, InputError, Volume, mumap, pet_bias, read_volume, write_volume
from boneatlas.core.volume import VolumeMetadata
from boneatlas.scene import views
from boneatlas.scene.frames import LPS_TO_RAS
from boneatlas.scene.images import SOURCE_ROLE
from boneatlas.scene.records import getRecord
from boneatlas.scene.worker import Worker
from support import scenes
from support.dicom import write_series

CT_GRID = Grid.axial((12, 48, 48), (3, 2, 2), (-47, -47, 100))
PET_GRID = Grid.axial((6, 24, 24), (6, 4, 4), (-46, -46, 101.5))


def create_limb(grid, outside, soft_tissue, bone):
    points = grid.points()[..., :2]
    in_bone = np.linalg.norm(points - (12, -6), axis=-1) < 12
    in_soft_tissue = np.linalg.norm(points, axis=-1) < 40
    return Volume(np.select([in_bone, in_soft_tissue], [bone, soft_tissue], outside).astype(np.float32), grid)


CT, PSEUDO_CT, PET = (
    create_limb(CT_GRID, -1000, 30, 1200),
    create_limb(CT_GRID, -1000, 30, 500),
    create_limb(PET_GRID, 0, 1, 2),
)


def add_volume(volume, name, parent_matrix=None):
    """Add `volume` as a node. With `parent_matrix`, its pose is correct only under its parent transform."""
    ijk_to_ras = LPS_TO_RAS @ volume.grid.index_to_world[:, [2, 1, 0, 3]]
    if parent_matrix is None:
        return slicer.util.addVolumeFromArray(volume.array, ijk_to_ras, name)
    node = slicer.util.addVolumeFromArray(volume.array, np.linalg.inv(parent_matrix) @ ijk_to_ras, name)
    scenes.set_parent_transform(scenes.add_linear_transform(parent_matrix), node)
    return node


@pytest.fixture
def panel(open_panel):
    panel = open_panel("BoneAtlasFusion")
    add_volume(PSEUDO_CT, "Pseudo", scenes.create_matrix((10, 0, 30), (20, -5, 8)))
    add_volume(CT, "True"), add_volume(PET, "Uptake")
    assert "Choose a pseudo-CT" in panel.ui.muMapButton.toolTip
    select_item(panel.ui.pseudoCtSelector, "Pseudo")
    select_item(panel.ui.petSelector, "Uptake")
    return panel


def test_mu_map_matches_the_engine_on_the_pet_grid(panel, tmp_path, dialogs, caplog):
    caplog.set_level("DEBUG")
    expected = mumap(PSEUDO_CT, like=PET, kvp=80).volume
    select_item(panel.ui.kvpBox, "80")
    click_and_wait(panel, panel.ui.muMapButton)
    mu_map = views.getBackgroundVolume()
    np.testing.assert_allclose(slicer.util.arrayFromVolume(mu_map), expected.array, atol=1e-3)
    assert "80 kVp" in panel.ui.statusLabel.text
    assert mu_map.GetDisplayNode().GetWindowLevelMax() == pytest.approx(0.17)

    file = tmp_path / "mu.nii.gz"
    file.write_text("mine")
    enter_text(panel.ui.mapFileEdit, file)
    dialogs.should_accept = False
    click(panel.ui.exportMapButton)
    assert (panel.isBusy, file.read_text()) == (False, "mine")
    assert file.name in dialogs[-1]
    assert file.name not in caplog.text
    dialogs.should_accept = True
    click_and_wait(panel, panel.ui.exportMapButton)
    assert read_volume(file).grid.matches(PET_GRID)
    np.testing.assert_allclose(read_volume(file).array, expected.array, atol=1e-3)

    enter_text(panel.ui.mapFileEdit, tmp_path / "mu.hv")
    assert not panel.ui.exportMapButton.enabled
    assert "Choose the patient position" in panel.ui.exportMapButton.toolTip
    select_item(panel.ui.positionBox, "Feet first, prone")
    click_and_wait(panel, panel.ui.exportMapButton)
    assert "FFP" in (tmp_path / "mu.hv").read_text()


def test_compare_pet_creates_a_table_and_a_chart(panel):
    expected = pet_bias(PET, reference=CT, test=PSEUDO_CT).bone
    assert "reference CT" in panel.ui.petButton.toolTip
    select_item(panel.ui.referenceCtSelector, "True")
    scenes.add_segmentation(slicer.util.getNode("True"), "Lesions", lesion=np.s_[:, 26:34, 10:18])
    select_item(panel.ui.regionsSelector, "Lesions")
    click_and_wait(panel, panel.ui.petButton)
    table = panel.parameters.petErrors
    assert [table.GetCellText(row, 0) for row in range(3)] == ["All bone", "Whole body", "lesion"]
    assert expected.mean_error_percent < -5
    assert float(table.GetCellText(0, 1)) == pytest.approx(expected.mean_error_percent, abs=0.1)
    assert "simulat" in panel.ui.statusLabel.text.lower()
    regression = slicer.util.getNode("Uptake in bone").GetNthPlotSeriesNode(2).GetTableNode()
    assert float(regression.GetCellText(0, 1)) == pytest.approx(expected.intercept, abs=0.01)

    add_volume(PET.with_array(PET.array * 1.25), "Second")
    select_item(panel.ui.testPetSelector, "Second")
    click_and_wait(panel, panel.ui.petButton)
    assert float(panel.parameters.petErrors.GetCellText(0, 1)) == pytest.approx(25)


def test_mu_map_rejects_a_non_linear_transform_between_the_images(panel):
    scenes.set_parent_transform(scenes.add_spline_transform(), panel.parameters.pseudoCt)
    with pytest.raises(InputError, match="between Pseudo and Uptake"):
        panel.logic.muMap(panel.parameters.pseudoCt, panel.parameters.pet)


def test_selector_stays_empty_when_its_node_is_deleted(panel):
    slicer.mrmlScene.RemoveNode(panel.parameters.pseudoCt)
    assert (panel.parameters.pseudoCt, panel.ui.pseudoCtSelector.currentNode()) == (None, None)
    select_item(panel.ui.pseudoCtSelector, "True")
    assert panel.parameters.pseudoCt.GetName() == "True"


def test_export_dicom_rejects_another_patients_pseudo_ct(panel, tmp_path):
    first, second, derived_ct = (
        add_volume(CT, "First"),
        add_volume(CT, "Second"),
        add_volume(PSEUDO_CT, "Made"),
    )
    derived_ct.SetNodeReferenceID(SOURCE_ROLE, first.GetID())
    bones = scenes.add_segmentation(second, femur=np.s_[3:4, 5:9, 20:30])
    for invalid_ct in (derived_ct, panel.parameters.pet):
        with pytest.raises(InputError, match="not derived from Second"):
            panel.logic.exportDicom(second, bones, tmp_path / "series", tmp_path / "out", pseudoCt=invalid_ct)
    select_item(panel.ui.mrSelector, "First")
    select_item(panel.ui.pseudoCtSelector, "Made")
    assert panel.parameters.pseudoCt == derived_ct
    select_item(panel.ui.mrSelector, "Second")
    assert (panel.parameters.pseudoCt, panel.ui.pseudoCtSelector.currentNode()) == (None, None)


def test_export_dicom_writes_edited_labels_in_the_series_coordinates(panel, tmp_path):
    scan = create_limb(CT_GRID, 0, 300, 100)
    uids = {"StudyInstanceUID": "2.25.7", "FrameOfReferenceUID": "2.25.8"}
    write_series(scan, tmp_path / "series", modality="MR", **uids)
    mr, pseudo_ct = add_volume(scan, "Scan"), add_volume(PSEUDO_CT, "Made")
    scenes.set_parent_transform(scenes.add_spline_transform(), mr, pseudo_ct)
    scenes.add_segmentation(mr, "Bones", femur=np.s_[3:4, 5:9, 20:30])
    for selector, name in (("mr", "Scan"), ("result", "Bones"), ("pseudoCt", "Made")):
        select_item(getattr(panel.ui, f"{selector}Selector"), name)
    enter_text(panel.ui.dicomSourceEdit, tmp_path / "series")
    enter_text(panel.ui.dicomDirectoryEdit, tmp_path / "out")
    select_item(panel.ui.kvpBox, "100")
    click(panel.ui.exportDicomButton)
    wait_until(lambda: list(tmp_path.glob(".unfinished*")))
    click(panel.ui.cancelButton)
    assert [path.name for path in tmp_path.iterdir()] == ["series"]
    click_and_wait(panel, panel.ui.exportDicomButton)
    labels = pydicom.dcmread(tmp_path / "out" / "labels.dcm")
    assert labels.SegmentSequence[0].SegmentLabel == "femur"
    assert labels.pixel_array[..., 5:9, 20:30].sum() == labels.pixel_array.sum() == 40
    assert {pydicom.dcmread(file).KVP for file in (tmp_path / "out" / "pseudo_ct").iterdir()} == {100}
    assert "labels.dcm" in panel.ui.statusLabel.text
    exported = read_volume(tmp_path / "out" / "pseudo_ct")
    assert exported.grid.matches(CT_GRID)
    np.testing.assert_array_equal(exported.array, PSEUDO_CT.array)


def add_from_dicom(volume, name, directory, **tags):
    node = add_volume(volume, name)
    import_series(node, write_series(volume, directory, **tags))
    return node


@pytest.mark.parametrize(("header_kvp", "expected_kvp"), [("140.0", 140), ("90", 90), ("", 100)])
def test_mu_map_prefers_the_header_kvp_to_the_atlas_kvp(panel, tmp_path, header_kvp, expected_kvp):
    panel.parameters.pseudoCt = add_from_dicom(CT, "Scanned", tmp_path, KVP=header_kvp)
    select_item(panel.ui.kvpBox, "100")
    assert panel.ui.kvpLabel.visible == bool(header_kvp)
    click_and_wait(panel, panel.ui.muMapButton)
    expected = mumap(CT, like=PET, kvp=expected_kvp).volume.array
    np.testing.assert_allclose(slicer.util.arrayFromVolume(views.getBackgroundVolume()), expected, atol=1e-4)
    assert f"{expected_kvp} kVp" in panel.ui.statusLabel.text


def test_export_mu_map_defaults_to_the_dicom_values(panel, tmp_path):
    ct = add_from_dicom(CT, "Scanned", tmp_path / "ct", KVP=80, PatientPosition="FFP")
    assert "80 kVp), patient position FFP" in panel.logic.exportMuMap(ct, tmp_path / "a.hv")
    explicit = panel.logic.exportMuMap(ct, tmp_path / "b.hv", kvp=120, position="HFS")
    assert "120 kVp), patient position HFS" in explicit
    # A scene from another computer has the attribute, and this database lacks the series.
    slicer.dicomDatabase.initializeDatabase()
    with pytest.raises(InputError, match="No image states the patient position"):
        panel.logic.exportMuMap(ct, tmp_path / "c.hdr")


def test_export_mu_map_rejects_a_decubitus_position_for_interfile_only(panel, tmp_path):
    ct = add_from_dicom(CT, "Scanned", tmp_path / "ct", PatientPosition="HFDL")
    with pytest.raises(InputError, match="HFDL"):
        panel.logic.exportMuMap(ct, tmp_path / "mu.hv")
    panel.logic.exportMuMap(ct, tmp_path / "mu.nii.gz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ct", "mu.nii.gz"]


def test_export_map_takes_the_position_from_the_pet_before_the_mr(panel, tmp_path):
    mr = add_from_dicom(CT, "Scan", tmp_path / "mr", modality="MR", PatientPosition="FFS")
    panel.parameters.pseudoCt.SetNodeReferenceID(SOURCE_ROLE, mr.GetID())
    enter_text(panel.ui.mapFileEdit, tmp_path / "mu.hv")
    assert "FFS" in panel.ui.positionBox.currentText
    panel.parameters.pet = add_from_dicom(PET, "Scanned PET", tmp_path / "pet", PatientPosition="HFP")
    assert "HFP" in panel.ui.positionBox.currentText
    click_and_wait(panel, panel.ui.exportMapButton)
    assert "HFP" in (tmp_path / "mu.hv").read_text()


def test_compare_pet_converts_each_ct_at_its_own_kvp(panel, tmp_path):
    panel.parameters.referenceCt = add_from_dicom(CT, "Scanned", tmp_path, KVP=80)
    click_and_wait(panel, panel.ui.petButton)
    expected = pet_bias(PET, reference=CT, test=PSEUDO_CT, reference_kvp=80).bone.mean_error_percent
    assert float(panel.parameters.petErrors.GetCellText(0, 1)) == pytest.approx(expected, abs=0.1)


def test_mu_map_uses_the_kvp_of_the_run_that_made_the_pseudo_ct(fusion_panel, monkeypatch):
    monkeypatch.setenv("FAKE_WORKER_PSEUDO_CT", "1")
    logic, parameters = fusion_panel.logic, fusion_panel.parameters
    logic.segment(parameters.mr, parameters.atlasDirectory, kvp=100, review=True)
    pseudo_ct = logic.loadResultVolume("pseudo_ct")
    logic.worker = Worker()
    assert "100 kVp" in getRecord(logic.muMap(pseudo_ct, atlasKvp=140))["summary"][0]


def test_export_mu_map_uses_the_values_in_a_loaded_pseudo_cts_file(panel, tmp_path):
    metadata = VolumeMetadata(kvp=80, patient_position="FFS")
    write_volume(Volume(PSEUDO_CT.array, CT_GRID, metadata=metadata), tmp_path / "pseudo_ct.nii.gz")
    node = add_volume(PSEUDO_CT, "Loaded")
    node.AddDefaultStorageNode(str(tmp_path / "pseudo_ct.nii.gz"))
    assert "80 kVp), patient position FFS" in panel.logic.exportMuMap(node, tmp_path / "mu.hdr")


def test_export_dicom_takes_the_loaded_series_from_the_database(panel, tmp_path):
    scan, uids = (
        create_limb(CT_GRID, 0, 300, 100),
        {"StudyInstanceUID": "2.25.7", "FrameOfReferenceUID": "2.25.8"},
    )
    write_series(scan, tmp_path / "study", modality="MR", series=1, **uids)
    mr = add_from_dicom(scan, "Scan", tmp_path / "study", modality="MR", series=2, **uids)
    parameters = panel.parameters
    parameters.dicomSource = str(tmp_path / "previous patient")
    parameters.mr, parameters.pseudoCt = mr, None
    parameters.result = scenes.add_segmentation(mr, femur=np.s_[3:4, 5:9, 20:30])
    enter_text(panel.ui.dicomDirectoryEdit, tmp_path / "out")
    assert not panel.ui.dicomSourceEdit.enabled
    click_and_wait(panel, panel.ui.exportDicomButton)
    labels = pydicom.dcmread(tmp_path / "out" / "labels.dcm")
    assert labels.ReferencedSeriesSequence[0].SeriesInstanceUID == "2.25.2"

    Path(slicer.dicomDatabase.fileForInstance(mr.GetAttribute("DICOM.instanceUIDs").split()[-1])).unlink()
    with pytest.raises(InputError, match="1 of the 12 files"):
        panel.logic.exportDicom(mr, parameters.result, None, tmp_path / "second")
    mr.RemoveAttribute("DICOM.instanceUIDs")
    with pytest.raises(InputError, match="not loaded from the DICOM database"):
        panel.logic.exportDicom(mr, parameters.result, None, tmp_path / "second")
