"""Reading DICOM series."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from boneatlas.common.errors import CorruptFileError, InputError
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample, resample_antialiased
from boneatlas.core.volume import Volume, VolumeMetadata
from boneatlas.io.dicom.series import find_series
from boneatlas.io.images import read_ct, read_grid, read_mr, read_volume, write_volume
from support.dicom import create_slice_dataset, write_series
from support.volumes import (
    OBLIQUE,
    TILTED,
    assert_volumes_equal,
    convert_from_itk,
    create_small_ct,
    create_small_mr,
)


@pytest.mark.parametrize("grid", [OBLIQUE, TILTED], ids=["oblique", "tilted"])
def test_read_ct_reads_shuffled_dicom_files_among_unrelated_files(tmp_path, grid):
    files = write_series(create_small_ct(grid), tmp_path / "study" / "series")
    (tmp_path / "notes.txt").write_text("contrast given")
    (tmp_path / "._IM1.dcm").write_bytes(b"\0\5\26\7")
    (tmp_path / "empty").touch()
    shutil.copy(files[3], tmp_path / "copy.dcm")
    write_series(
        create_small_ct(), tmp_path, [0, 1], series=2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    write_series(create_small_ct(), tmp_path, [0], series=3)
    volume = read_ct(tmp_path)
    assert_volumes_equal(volume, create_small_ct(grid))
    assert volume.array.dtype == np.int16
    assert read_grid(tmp_path).matches(grid)


def test_find_series_lists_files_in_array_order(tmp_path):
    assert write_series(create_small_ct(), tmp_path) == find_series(tmp_path)[0].files


@pytest.mark.parametrize(
    ("water_tags", "fat_tags"),
    [
        ({"series": 4}, {"series": 5}),
        ({"EchoTime": 1.2}, {"EchoTime": 2.4}),
        ({"ImageType": ["DERIVED", "PRIMARY", "WATER"]}, {"ImageType": ["DERIVED", "PRIMARY", "FAT"]}),
    ],
)
def test_read_mr_lists_and_selects_dicom_volumes(tmp_path, water_tags, fat_tags):
    water = create_small_mr()
    fat = water.with_array(water.array * 2)
    write_series(water, tmp_path, modality="MR", SeriesDescription="dixon W", **water_tags)
    write_series(fat, tmp_path, modality="MR", SeriesDescription="dixon F/2", **fat_tags)
    with pytest.raises(InputError, match=r"(?s)holds 2 volumes.*dixon F/2 \(MR series.*12 slices") as error:
        read_mr(tmp_path)
    assert "Private" not in str(error.value)
    assert_volumes_equal(read_mr(f"{tmp_path}#Dixon\xa0w"), water)
    assert_volumes_equal(read_mr(f"{tmp_path}#dixon F/2"), fat)
    assert {read_mr(f"{tmp_path}#{n}").array.max() for n in (1, 2)} == {water.array.max(), fat.array.max()}


@pytest.mark.parametrize("missing_planes", [[1], [5], [10], [4, 5], [3, 5]])
@pytest.mark.parametrize("renumber", [False, True])
def test_read_grid_rejects_missing_slices(tmp_path, missing_planes, renumber):
    write_series(
        create_small_ct(), tmp_path, [plane for plane in range(12) if plane not in missing_planes], renumber
    )
    with pytest.raises(InputError, match=r"is missing a slice: IM\d+ and IM\d+ are [69] mm apart"):
        read_grid(tmp_path)


def test_read_volume_interpolates_unevenly_spaced_slices(tmp_path):
    ramp = Volume(np.indices(TILTED.shape, dtype=np.int16)[0] * 10, TILTED)
    write_series(ramp, tmp_path, [0, 1, 2, 3, 4, 5, 7, 9, 11], renumber=True)
    volume = read_volume(tmp_path)
    assert volume.grid.matches(TILTED)
    np.testing.assert_allclose(volume.array, ramp.array, atol=0.02)
    assert not find_series(tmp_path)[0].is_evenly_spaced


@pytest.mark.parametrize("kept_bytes", [-1, -300, 500, 140, 0])
def test_read_grid_rejects_truncated_last_slice(tmp_path, kept_bytes):
    last = write_series(create_small_ct(), tmp_path)[-1].rename(tmp_path / "last.dcm")
    os.truncate(last, kept_bytes % last.stat().st_size)
    with pytest.raises(CorruptFileError, match=r"last\.dcm is damaged"):
        read_grid(tmp_path)


def test_read_volume_rejects_dicom_that_is_not_one_scan(tmp_path):
    with pytest.raises(InputError, match="holds no DICOM scan"):
        read_volume(tmp_path)
    files = write_series(create_small_ct(), tmp_path)
    with pytest.raises(InputError, match=r"2D image.*directory of a whole DICOM series"):
        read_volume(files[0])
    with pytest.raises(InputError, match="modality CT, not MR"):
        read_mr(tmp_path)
    write_series(create_small_ct(), tmp_path, [3, 4])
    with pytest.raises(InputError, match="two slices at the same position"):
        read_volume(tmp_path)


def test_read_volume_rejects_slice_with_in_plane_shift(tmp_path):
    write_series(create_small_ct(Grid.axial((12, 14, 16), (3, 1, 1))), tmp_path, range(11))
    write_series(create_small_ct(Grid.axial((12, 14, 16), (3, 1, 1), (9, 0, 0))), tmp_path, [11])
    with pytest.raises(InputError, match="shifted sideways"):
        read_volume(tmp_path)


def test_read_volume_rescales_each_slice_separately(tmp_path):
    write_series(create_small_ct(), tmp_path, range(6))
    write_series(create_small_ct(), tmp_path, range(6, 12), RescaleSlope=0.5)
    expected = create_small_ct().array.astype(float)
    expected[6:] = (expected[6:] + 1024) / 2 - 1024
    np.testing.assert_array_equal(read_volume(tmp_path).array, expected)


def test_read_volume_decodes_compressed_slices_and_detects_truncation(tmp_path):
    for file in write_series(create_small_ct(), tmp_path):
        dataset = pydicom.dcmread(file)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(file)
    assert_volumes_equal(read_volume(tmp_path), create_small_ct())
    os.truncate(file, file.stat().st_size - 40)
    with pytest.raises(CorruptFileError, match="damaged"):
        read_volume(tmp_path)


def test_read_volume_reads_dicom_without_preamble(tmp_path):
    for plane in range(12):
        dataset = create_slice_dataset(create_small_ct(), plane)
        del dataset.file_meta
        dataset.save_as(tmp_path / str(plane), implicit_vr=True)
    assert_volumes_equal(read_volume(tmp_path), create_small_ct())


def compress_pixels(array, compressor, directory):
    """Return the transfer syntax and the compressed frame that GDCM makes of the 2D `array`."""
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetFileName(str(directory / "encoded"))
    writer.SetUseCompression(True)
    writer.SetCompressor(compressor)
    writer.Execute(sitk.GetImageFromArray(array))
    dataset = pydicom.dcmread(directory / "encoded")
    (directory / "encoded").unlink()
    return dataset.file_meta.TransferSyntaxUID, pydicom.encaps.get_frame(dataset.PixelData, 0)


def compress_dataset(dataset, compressor, directory):
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    syntaxes, encoded = zip(*(compress_pixels(frame, compressor, directory) for frame in frames), strict=True)
    assert (
        syntaxes[0]
        == {"JPEG": pydicom.uid.JPEGLosslessSV1, "JPEG2000": pydicom.uid.JPEG2000Lossless}[compressor]
    )
    dataset.file_meta.TransferSyntaxUID = syntaxes[0]
    dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate(list(encoded)))


@pytest.mark.parametrize("compressor", [None, "JPEG", "JPEG2000"])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_read_ct_keeps_monochrome1_values_with_any_compression(tmp_path, compressor, dtype):
    ct, intercept = create_small_ct(), -1024 if dtype is np.uint16 else 0
    for plane in range(12):
        dataset = create_slice_dataset(ct, plane, RescaleIntercept=intercept)
        dataset.set_pixel_data((ct.array[plane] - intercept).astype(dtype), "MONOCHROME1", 16)
        if compressor:
            compress_dataset(dataset, compressor, tmp_path)
        dataset.save_as(tmp_path / f"{plane}.dcm", enforce_file_format=True)
    assert_volumes_equal(read_ct(tmp_path), ct)


def test_read_volume_names_unsupported_transfer_syntax(tmp_path):
    for file in write_series(create_small_ct(), tmp_path):
        dataset = pydicom.dcmread(file)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
        dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([bytes(64)]))
        dataset.save_as(file)
    with pytest.raises(InputError, match=r"cannot be decoded \(GDCM failed on MPEG2") as error:
        read_volume(tmp_path)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("compressor", [None, "JPEG"])
def test_read_ct_reads_enhanced_multi_frame_file(tmp_path, compressor):
    def create_functional_group(source, **macros):
        item = pydicom.Dataset()
        for macro, keyword in macros.items():
            setattr(item, macro, [pydicom.Dataset()])
            item[macro][0].add(source.pop(keyword))
        return item

    ct, intercepts = create_small_ct(), -1024 - np.arange(12)
    dataset = create_slice_dataset(ct, 0)
    stored_values = ct.array - intercepts[:, np.newaxis, np.newaxis]
    dataset.set_pixel_data(stored_values[::-1].astype(np.uint16), "MONOCHROME2", 16)
    dataset.SharedFunctionalGroupsSequence = [
        create_functional_group(
            dataset, PlaneOrientationSequence="ImageOrientationPatient", PixelMeasuresSequence="PixelSpacing"
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        create_functional_group(
            create_slice_dataset(ct, plane, RescaleIntercept=int(intercepts[plane])),
            PlanePositionSequence="ImagePositionPatient",
            PixelValueTransformationSequence="RescaleIntercept",
        )
        for plane in reversed(range(12))
    ]
    if compressor:
        compress_dataset(dataset, compressor, tmp_path)
    dataset.save_as(tmp_path / "ct.dcm", enforce_file_format=True)
    assert_volumes_equal(read_ct(tmp_path / "ct.dcm"), ct)


@pytest.mark.parametrize("name", ["ct_abdomen", "mr_t1_thigh", "pet_wholebody"])
def test_read_volume_matches_itk_on_real_series(real_data, name):
    directory = real_data / "dicom" / name
    expected = convert_from_itk(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(directory), sitk.sitkFloat32)
    )
    volume = read_volume(directory)
    assert volume.grid.matches(expected.grid)
    np.testing.assert_allclose(volume.array, expected.array, rtol=1e-6)


METADATA_TAGS = {"KVP": 120, "PatientPosition": "FFS", "FrameOfReferenceUID": "2.25.77"}
METADATA = VolumeMetadata(kvp=120.0, patient_position="FFS", frame_of_reference_uid="2.25.77")


def test_read_ct_has_metadata_that_cropping_and_resampling_preserve(tmp_path):
    write_series(create_small_ct(), tmp_path / "series", **METADATA_TAGS)
    ct = read_ct(tmp_path / "series")
    assert ct.metadata == METADATA
    assert type(ct.metadata.kvp) is float
    assert ct.cropped(np.s_[2:, 1:, :-1]).metadata == METADATA
    assert reorient_to_canonical(ct).metadata == METADATA
    assert resample(ct, ct.grid.with_spacing(2)).metadata == METADATA
    assert resample_antialiased(ct, ct.grid.with_spacing(4)).metadata == METADATA
    for name in ("ct.nrrd", "ct.nii.gz", "ct.mha"):
        write_volume(ct, tmp_path / name, {"description": "A CT"})
        assert read_ct(tmp_path / name).metadata == replace(METADATA, frame_of_reference_uid=None)


def test_read_volume_takes_metadata_from_selected_series(tmp_path):
    write_series(create_small_ct(), tmp_path, series=1, KVP=80)
    write_series(create_small_ct(), tmp_path, series=2, KVP=140)
    assert [read_volume(f"{tmp_path}#{number}").metadata.kvp for number in (1, 2)] == [80, 140]


@pytest.mark.parametrize("tags", [{}, dict.fromkeys(METADATA_TAGS)], ids=["missing", "empty"])
def test_read_volume_has_unknown_metadata_without_values(tmp_path, tags):
    write_series(create_small_ct(), tmp_path, **tags)
    assert read_volume(tmp_path).metadata == VolumeMetadata()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("keyword", "field", "value"),
    [
        *(("KVP", "kvp", value) for value in (b"high", b"0 ", b"-120", b"nan ", b"inf ", b"80\\140")),
        ("PatientPosition", "patient_position", b"HFS\\FFS "),
        ("FrameOfReferenceUID", "frame_of_reference_uid", b"1.2\\1.3\0"),
    ],
)
def test_read_volume_ignores_only_malformed_metadata(tmp_path, keyword, field, value):
    for file in write_series(create_small_ct(), tmp_path, **METADATA_TAGS):
        dataset = pydicom.dcmread(file)
        element = dataset.get_item(keyword)
        dataset[element.tag] = element._replace(value=value, length=len(value))
        dataset.save_as(file)
    volume = read_volume(tmp_path)
    assert volume.metadata == replace(METADATA, **{field: None})
    assert_volumes_equal(volume, create_small_ct())
