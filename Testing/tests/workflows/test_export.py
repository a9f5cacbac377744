"""Exports are read back with GDCM (in SimpleITK) and plain pydicom, which share no code with the writer."""

import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from boneatlas.cli.main import main
from boneatlas.common.errors import InputError, OutputError
from boneatlas.common.files.records import RunRecord, write_run_record
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io.images import read_volume, write_volume
from boneatlas.io.labels import write_labels
from boneatlas.io.source_identity import SOURCE_KEY, compute_source_identity
from boneatlas.workflows.export import export
from support.dicom import create_slice_dataset, write_series

NAMES = {2: "C3", 7: "left femur", 300: "B\\ö" * 30}
STUDY = {
    "modality": "MR",
    "StudyInstanceUID": "2.25.77",
    "FrameOfReferenceUID": "2.25.78",
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Zoë",
}
AXES = {
    "axial": np.diag([3, 1.5, 1])[::-1],
    "sagittal": [[-3, 0, 0], [0, 0, 1], [0, -1.5, 0]],
    "tilted": [[0, 0, 1], [0, 1.44, 0], [3, 0.42, 0]],
}


def create_scan(axes):
    grid = Grid((10, 13, 11), create_affine_matrix(np.array(axes), [-20.5, 31, 400]))
    return Volume(np.random.default_rng(0).integers(0, 900, grid.shape).astype(np.int16), grid)


def write_results(scan, directory, with_ct=True, with_source=False):
    """Write results that are functions of the scan's values, so that any misplaced voxel is detected."""
    directory.mkdir()
    write_labels(reorient_to_canonical(LabelMap(compute_labels(scan.array), scan.grid, NAMES)), directory)
    if with_ct:
        write_volume(
            reorient_to_canonical(scan.with_array(scan.array - 1000)), directory / "pseudo_ct.nii.gz"
        )
    results = {SOURCE_KEY: compute_source_identity(scan)} if with_source else {}
    write_run_record(directory, RunRecord("segment", settings={"kvp": 100}, results=results))
    return directory


def compute_labels(values):
    return np.array([0, *NAMES], np.uint16)[np.digitize(values, (200, 300, 500))]


def read_with_gdcm(directory):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))


def assert_segments_overlay(path, slices):
    segmentation = pydicom.dcmread(path)
    shared, labelled_count = segmentation.SharedFunctionalGroupsSequence[0], 0
    assert shared.PixelMeasuresSequence[0].PixelSpacing == pytest.approx(slices[0].PixelSpacing, abs=1e-5)
    orientation = shared.PlaneOrientationSequence[0].ImageOrientationPatient
    assert orientation == pytest.approx(slices[0].ImageOrientationPatient, abs=1e-5)
    expected_labels = [
        compute_labels(pydicom.pixels.apply_rescale(image.pixel_array, image)) for image in slices
    ]
    for frame, pixels in zip(
        segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True
    ):
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        [slice_index] = [
            index
            for index, image in enumerate(slices)
            if np.allclose(image.ImagePositionPatient, position, atol=1e-4)
        ]
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert np.array_equal(pixels, expected_labels[slice_index] == list(NAMES)[number - 1])
        labelled_count += int(pixels.sum())
    assert labelled_count == np.count_nonzero(expected_labels)
    return segmentation


def assert_export_overlays(source, output_directory):
    slices = [pydicom.dcmread(file) for file in source.iterdir()]
    segmentation = assert_segments_overlay(output_directory / "labels.dcm", slices)
    by_uid = {image.SOPInstanceUID: image for image in slices}
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        referenced_slice = by_uid[
            frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        ]
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        assert position == pytest.approx(referenced_slice.ImagePositionPatient, abs=1e-4)
    mr, ct = read_with_gdcm(source), read_with_gdcm(output_directory / "pseudo_ct")
    assert ct.IsSameImageGeometryAs(mr, 1e-4, 1e-5)
    assert np.array_equal(sitk.GetArrayFromImage(ct), sitk.GetArrayFromImage(mr).astype(int) - 1000)

    written = [segmentation, *map(pydicom.dcmread, (output_directory / "pseudo_ct").iterdir())]
    for dataset in written:
        assert dataset.ImageType[0] == "DERIVED"
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID", "PatientName"):
            assert dataset.get(keyword) == slices[0].get(keyword)
    assert len({dataset.SOPInstanceUID for dataset in written + slices}) == len(written + slices)
    assert len({dataset.SeriesInstanceUID for dataset in written + slices}) == 3
    assert written[1].KVP == 100


@pytest.mark.parametrize("axes", AXES)
def test_export_overlays_its_source(tmp_path, axes, capsys):
    scan = create_scan(AXES[axes])
    write_series(scan, tmp_path / "mr", **STUDY)
    results = write_results(scan, tmp_path / "results")
    command = ["export", str(results), "--dicom", str(tmp_path / "mr"), "--out", str(tmp_path / "out")]
    assert main(command) == 0
    assert_export_overlays(tmp_path / "mr", tmp_path / "out")
    assert "ller" not in "".join(capsys.readouterr()) + (tmp_path / "out" / "run.json").read_text()
    assert main(command) == 1
    assert main([*command, "--overwrite"]) == 0


def test_export_overlays_a_real_oblique_series(real_data, tmp_path):
    source = real_data / "dicom" / "mr_t1_thigh"
    export(write_results(read_volume(source), tmp_path / "results"), source, tmp_path / "out")
    assert_export_overlays(source, tmp_path / "out")


def test_export_writes_standard_terms_and_escapes_names(tmp_path):
    scan = create_scan(AXES["axial"])
    write_series(scan, tmp_path / "mr", **STUDY)
    [path] = export(
        write_results(scan, tmp_path / "results", with_ct=False), tmp_path / "mr", tmp_path / "out"
    )
    vertebra, femur, special_characters = pydicom.dcmread(path).SegmentSequence
    assert vertebra.SegmentedPropertyTypeCodeSequence[0].CodeMeaning == "C3 vertebra"
    side = femur.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence[0]
    assert side.CodeMeaning == "Left"
    assert special_characters.SegmentLabel == "B/ö" * 16


def test_export_keeps_unevenly_spaced_slice_positions(tmp_path):
    scan = create_scan(AXES["axial"])
    files = write_series(scan, tmp_path / "mr", planes=[0, 1, 2, 3, 5, 7, 9], renumber=True, **STUDY)
    export(write_results(scan, tmp_path / "results"), tmp_path / "mr", tmp_path / "out")
    assert_segments_overlay(tmp_path / "out" / "labels.dcm", [pydicom.dcmread(file) for file in files])
    assert np.array_equal(
        read_volume(tmp_path / "out" / "pseudo_ct").array, read_volume(tmp_path / "mr").array - 1000
    )


@pytest.mark.parametrize("echoes", [1, 2])
def test_export_accepts_a_multi_frame_source(tmp_path, echoes):
    def create_macro(source, *keywords):
        item = pydicom.Dataset()
        item.update({keyword: source.get(keyword) for keyword in keywords})
        return [item]

    scan = create_scan(AXES["sagittal"])
    slices = [
        create_slice_dataset(scan, index, EchoTime=echo + 1, **STUDY)
        for echo in range(echoes)
        for index in range(9, -1, -1)
    ]
    multi_frame = create_slice_dataset(scan, 0, SOPClassUID=pydicom.uid.EnhancedMRImageStorage, **STUDY)
    multi_frame.set_pixel_data(np.stack([image.pixel_array for image in slices]), "MONOCHROME2", 16)
    shared = pydicom.Dataset()
    shared.PlaneOrientationSequence = create_macro(multi_frame, "ImageOrientationPatient")
    shared.PixelMeasuresSequence = create_macro(multi_frame, "PixelSpacing")
    multi_frame.SharedFunctionalGroupsSequence = [shared]
    multi_frame.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in slices]
    for frame, source_slice in zip(multi_frame.PerFrameFunctionalGroupsSequence, slices, strict=True):
        frame.PlanePositionSequence = create_macro(source_slice, "ImagePositionPatient")
        frame.MREchoSequence = create_macro(source_slice, "EchoTime")
    del multi_frame.ImagePositionPatient, multi_frame.ImageOrientationPatient, multi_frame.PixelSpacing
    multi_frame.save_as(tmp_path / "mr.dcm", enforce_file_format=True)
    export(write_results(scan, tmp_path / "results"), f"{tmp_path / 'mr.dcm'}#{echoes}", tmp_path / "out")
    assert_segments_overlay(tmp_path / "out" / "labels.dcm", slices[:10])
    assert np.array_equal(read_volume(tmp_path / "out" / "pseudo_ct").array, scan.array - 1000)


@pytest.mark.parametrize(
    ("has_record", "kvp", "expected_kvp"), [(True, 80, 80), (False, 140, 140), (False, None, None)]
)
def test_export_prefers_kvp_to_the_run_record(tmp_path, has_record, kvp, expected_kvp):
    scan = create_scan(AXES["axial"])
    write_series(scan, tmp_path / "mr", **STUDY)
    results = write_results(scan, tmp_path / "results")
    if not has_record:
        (results / "run.json").unlink()
    _, series_directory = export(results, tmp_path / "mr", tmp_path / "out", kvp=kvp)
    assert {pydicom.dcmread(file).KVP for file in series_directory.iterdir()} == {expected_kvp}


def test_export_rejects_invalid_input_without_writing(tmp_path):
    scan = create_scan(AXES["axial"])
    results, output_directory = write_results(scan, tmp_path / "results"), tmp_path / "out"
    write_series(scan, tmp_path / "mr", **STUDY)
    write_series(scan, tmp_path / "bare")
    write_series(create_scan(AXES["tilted"]), tmp_path / "other", **STUDY)
    for arguments, error_class, expected_message in [
        ((results, tmp_path / "other", output_directory), InputError, "were not made from"),
        ((results, tmp_path / "bare", output_directory), InputError, "has no StudyInstanceUID"),
        ((results, results / "labels.nii.gz", output_directory), InputError, "holds no DICOM"),
        ((tmp_path, tmp_path / "mr", output_directory), InputError, "has no labels"),
        ((results, tmp_path / "mr", results), OutputError, "separate directory"),
        ((results, tmp_path / "mr", tmp_path / "mr"), OutputError, "separate directory"),
    ]:
        with pytest.raises(error_class, match=expected_message):
            export(*arguments, overwrite=True)
    assert not output_directory.exists()


@pytest.mark.parametrize("source_format", ["dicom", "nifti"])
def test_export_rejects_another_patient_on_the_same_grid(tmp_path, source_format):
    scan = create_scan(AXES["sagittal"])
    other_scan = scan.with_array(scan.array[:, ::-1, ::-1])
    write_series(scan, tmp_path / "mr", **STUDY)
    write_series(other_scan, tmp_path / "other", **STUDY | {"FrameOfReferenceUID": "2.25.99"})
    bias_field = np.linspace(0.5, 1, scan.grid.shape[1])[:, np.newaxis]
    source = (
        read_volume(tmp_path / "mr") if source_format == "dicom" else scan.with_array(scan.array * bias_field)
    )
    results = write_results(source, tmp_path / "results", with_source=True)
    with pytest.raises(InputError, match="same grid, but is another scan"):
        export(results, tmp_path / "other", tmp_path / "out")
    assert export(results, tmp_path / "mr", tmp_path / "out")[0].is_file()
    assert STUDY["FrameOfReferenceUID"] not in (results / "run.json").read_text()


def test_export_accepts_another_contrast_of_the_same_examination(tmp_path):
    scan = create_scan(AXES["axial"])
    write_series(scan, tmp_path / "water", **STUDY)
    write_series(scan.with_array(900 - scan.array), tmp_path / "fat", series=2, **STUDY)
    results = write_results(read_volume(tmp_path / "water"), tmp_path / "results", with_source=True)
    assert export(results, tmp_path / "fat", tmp_path / "out")[0].is_file()


@pytest.mark.parametrize(
    ("keyword", "stored_value", "expected_value"),
    [
        ("PatientBirthDate", b"00000000", ""),
        ("PatientBirthDate", b"19500102", "19500102"),
        ("StudyDate", b"2001.02.03", "20010203"),
        ("StudyTime", b"12:30:00", "123000"),
        ("PatientWeight", b"70,5", None),
        ("SliceThickness", b"3,0 ", None),
    ],
)
def test_export_repairs_or_empties_invalid_value(tmp_path, keyword, stored_value, expected_value):
    scan, tag = create_scan(AXES["axial"]), pydicom.tag.Tag(keyword)
    for file in write_series(scan, tmp_path / "mr", **STUDY, **{keyword: None}):
        dataset = pydicom.dcmread(file)
        dataset[tag] = dataset.get_item(tag, keep_deferred=True)._replace(
            value=stored_value, length=len(stored_value)
        )
        dataset.save_as(file)
    paths = export(write_results(scan, tmp_path / "results"), tmp_path / "mr", tmp_path / "out")
    assert pydicom.dcmread(paths[0]).get(keyword) == expected_value


@pytest.mark.parametrize(("character_set", "letter"), [("ISO_IR 100", "ä"), (None, "ä"), ("ISO_IR 144", "Ж")])
def test_export_keeps_single_byte_text_within_its_length(tmp_path, character_set, letter):
    scan = create_scan(AXES["axial"])
    text = {"PatientName": f"{letter}^{letter}", "StudyID": letter * 16, "StudyDescription": letter * 64}
    write_series(scan, tmp_path / "mr", **STUDY | text | {"SpecificCharacterSet": character_set})
    segmentation_path, series_directory = export(
        write_results(scan, tmp_path / "results"), tmp_path / "mr", tmp_path / "out"
    )
    image = pydicom.dcmread(series_directory / "0001.dcm")
    assert (image.get_item("StudyID").length, image.get_item("StudyDescription").length) == (16, 64)
    segmentation = pydicom.dcmread(segmentation_path)
    assert segmentation.SegmentSequence[2].SegmentLabel == "B/ö" * 16
    for dataset in (image, segmentation):
        assert {keyword: dataset.get(keyword) for keyword in text} == text


def test_export_reports_full_disk(tmp_path):
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of a file.")
    scan = create_scan(AXES["axial"])
    write_series(scan, tmp_path / "mr", **STUDY)
    results = write_results(scan, tmp_path / "results")
    code = f"""import resource, sys, pytest
from boneatlas.common.errors import OutputError
from boneatlas.workflows.export import export
resource.setrlimit({resource.RLIMIT_FSIZE}, (1000, 1000))
with pytest.raises(OutputError, match="enough disk space"):
    export(*sys.argv[1:])"""
    command = [sys.executable, "-B", "-c", code, results, tmp_path / "mr", tmp_path / "out"]
    process = subprocess.run(command, capture_output=True, check=False)
    assert process.returncode == 0, process.stderr.decode()
    assert not (tmp_path / "out").exists()


def test_export_rejects_stitched_series(tmp_path):
    scan = create_scan(AXES["axial"])
    for number, planes in enumerate([range(6), range(4, 10)]):
        write_series(scan, tmp_path / "mr", planes, AcquisitionNumber=number, **STUDY)
    with pytest.raises(InputError, match="stitched from 2 stations"):
        export(write_results(scan, tmp_path / "results"), tmp_path / "mr", tmp_path / "out")


def test_export_checks_the_series_against_the_scan_that_slicer_writes(tmp_path):
    scan = create_scan(AXES["axial"])
    write_series(scan, tmp_path / "mr", **STUDY)
    write_series(scan.with_array(scan.array[::-1]), tmp_path / "other", **STUDY)
    results = write_results(scan, tmp_path / "results")
    write_volume(scan, results / "source.nrrd")
    with pytest.raises(InputError, match="same grid, but is another scan"):
        export(results, tmp_path / "other", tmp_path / "out")
    assert export(results, tmp_path / "mr", tmp_path / "out")[0].is_file()
