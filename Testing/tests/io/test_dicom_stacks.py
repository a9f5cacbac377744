"""Separating the echoes and phases of a DICOM series, and stitching its stations."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_volume
from support.dicom import create_slice_dataset, write_series
from support.volumes import assert_volumes_equal, create_small_ct, create_small_mr

MR_TAGS = {"modality": "MR", "FrameOfReferenceUID": "2.25.9"}
AXIAL_SHAPE, AXIAL_SPACING = (12, 14, 16), (4, 2, 2)


def write_numbered_slices(volume, directory, numbers, **tags):
    for plane, number in enumerate(numbers):
        dataset = create_slice_dataset(volume, plane, InstanceNumber=number, **tags)
        dataset.save_as(directory / dataset.SOPInstanceUID[-12:], enforce_file_format=True)


def sample_ramp(grid):
    """Return a linear function of the position, which interpolation reproduces."""
    return Volume(np.rint(2000 + grid.points() @ (3, 5, 10)), grid)


def create_station_grid(orientation, origin):
    if orientation == "axial":
        return Grid.axial(AXIAL_SHAPE, AXIAL_SPACING, origin)
    matrix = [[0, 0, 2, origin[0]], [4, 0, 0, origin[1]], [0, -2, 0, origin[2]], [0, 0, 0, 1]]
    return Grid((6, 24, 16), matrix)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoNumbers", (1, 2)),
        ("AcquisitionNumber", (9, 10)),
        ("InversionTime", (400, 900)),
        ("StackID", "12"),
    ],
)
def test_read_volume_separates_volumes_with_equal_instance_numbers(tmp_path, keyword, values):
    mr = create_small_mr()
    volumes = [mr, mr.with_array(mr.array + 1000)]
    for volume, value in zip(volumes, values, strict=True):
        write_series(volume, tmp_path, modality="MR", **{keyword: value})
    for number, volume in enumerate(volumes, start=1):
        assert_volumes_equal(read_volume(f"{tmp_path}#{number}"), volume)


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "InstanceNumber"])
def test_read_volume_joins_interleaved_mr_slices_with_inexact_positions(tmp_path, keyword):
    for index in range(12):
        package = index % 2
        grid = Grid.axial((2, 14, 16), AXIAL_SPACING, (0, 0, 4 * index + 0.3 * package))
        value = package + 1 if keyword == "AcquisitionNumber" else index // 2 + 6 * package + 1
        tags = MR_TAGS | {"InstanceNumber": index + 1, keyword: value}
        dataset = create_slice_dataset(sample_ramp(grid), 0, **tags)
        dataset.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
    volume = read_volume(tmp_path)
    assert volume.grid.spacing[0] < 4
    assert volume.array == pytest.approx(sample_ramp(volume.grid).array, abs=1)


def test_read_volume_rejects_volumes_that_no_attribute_separates(tmp_path):
    for _ in range(2):
        write_series(create_small_mr(), tmp_path, modality="MR")
    with pytest.raises(InputError, match="do not tell which volume"):
        read_volume(f"{tmp_path}#1")


def test_read_volume_separates_alternately_numbered_volumes(tmp_path):
    mr = create_small_mr()
    write_numbered_slices(mr, tmp_path, range(1, 25, 2))
    write_numbered_slices(mr.with_array(mr.array + 1000), tmp_path, range(2, 25, 2))
    assert_volumes_equal(read_volume(f"{tmp_path}#1"), mr)


@pytest.mark.parametrize("has_acquisition_numbers", [False, True])
@pytest.mark.parametrize("start_mm", [8, 9, 29])
def test_read_volume_separates_ct_phases_of_unequal_length(tmp_path, has_acquisition_numbers, start_mm):
    first = create_small_ct(Grid.axial(AXIAL_SHAPE, AXIAL_SPACING))
    second = create_small_ct(Grid.axial((8, 14, 16), AXIAL_SPACING, (0, 0, start_mm)))
    for number, (phase, numbers) in enumerate([(first, range(1, 13)), (second, range(20, 12, -1))], start=1):
        write_numbered_slices(phase, tmp_path, numbers, AcquisitionNumber=number * has_acquisition_numbers)
    with pytest.raises(InputError, match=r"(?s)holds 2 volumes.*12 slices.*8 slices"):
        read_volume(tmp_path)
    assert_volumes_equal(read_volume(f"{tmp_path}#1"), first)
    assert_volumes_equal(read_volume(f"{tmp_path}#2"), second)


@pytest.mark.parametrize("planes", [(range(6), range(6, 12)), (range(0, 12, 2), range(1, 12, 2))])
def test_read_volume_keeps_one_volume_of_several_acquisitions_whole(tmp_path, planes):
    for number, acquisition_planes in enumerate(planes):
        write_series(create_small_mr(), tmp_path, acquisition_planes, AcquisitionNumber=number, **MR_TAGS)
    assert_volumes_equal(read_volume(tmp_path), create_small_mr())


@pytest.mark.parametrize("orientation", ["axial", "coronal"])
@pytest.mark.parametrize("storage", ["instance numbers", "acquisition numbers", "series"])
@pytest.mark.parametrize("step_mm", [(0, 0, 36), (0, 0, 35.2), (6, -4, -36)])
def test_read_volume_stitches_stations(tmp_path, orientation, storage, step_mm):
    stations = [sample_ramp(create_station_grid(orientation, np.multiply(step_mm, n))) for n in range(3)]
    for index, station in enumerate(stations):
        slice_count = station.grid.shape[0]
        first_number = 1 + index * slice_count * (storage == "instance numbers")
        tags = {
            "instance numbers": {},
            "acquisition numbers": {"AcquisitionNumber": index + 1},
            "series": {"series": index + 1, "SeriesDescription": f"T1 station {index + 1}"},
        }[storage]
        numbers = range(first_number, first_number + slice_count)
        write_numbered_slices(station, tmp_path, numbers, **MR_TAGS, **tags)
    volume = read_volume(tmp_path)
    np.testing.assert_allclose(volume.grid.spacing, stations[0].grid.spacing)
    points = volume.grid.points()
    is_covered = np.any([station.grid.contains(points) for station in stations], axis=0)
    assert all(volume.grid.contains(station.grid.corners).all() for station in stations)
    errors = np.abs(volume.array - sample_ramp(volume.grid).array)[is_covered]
    # Only the outer half of a station's last voxel is extrapolated, where the ramp rises by up to 20.
    assert np.quantile(errors, 0.8) < 0.01
    assert errors.max() <= 20.01


def test_read_volume_cross_fades_stations_and_selects_them_by_contrast(tmp_path):
    for index, (start_mm, value) in enumerate([(0, 100), (32, 200)]):
        grid = Grid.axial(AXIAL_SHAPE, AXIAL_SPACING, (0, 0, start_mm))
        for offset, description in enumerate(["dixon W", "dixon F"]):
            station = Volume(np.full(grid.shape, value + 1000 * offset), grid)
            series = 2 * index + offset + 1
            write_series(station, tmp_path, series=series, SeriesDescription=description, **MR_TAGS)
    with pytest.raises(InputError, match=r"(?s)#1  station of dixon W.*#6  dixon F .*2 stations stitched"):
        read_volume(tmp_path)
    expected = [100] * 8 + [112.5, 137.5, 162.5, 187.5] + [200] * 8
    np.testing.assert_allclose(read_volume(f"{tmp_path}#dixon W").array[:, 0, 0], expected)
    np.testing.assert_allclose(read_volume(f"{tmp_path}#6").array[:, 0, 0], np.add(expected, 1000))
    assert read_volume(f"{tmp_path}#3").array.shape == AXIAL_SHAPE


@pytest.mark.parametrize(
    "tags", [{"FrameOfReferenceUID": "2.25.10"}, {"SeriesDescription": "T2"}, {"EchoTime": 80}]
)
def test_read_volume_does_not_stitch_other_examination_or_contrast(tmp_path, tags):
    for series, (start_mm, other_tags) in enumerate([(0, {}), (36, tags)], start=1):
        station = sample_ramp(create_station_grid("axial", (0, 0, start_mm)))
        write_series(station, tmp_path, series=series, **MR_TAGS | {"SeriesDescription": "T1"} | other_tags)
    with pytest.raises(InputError, match="holds 2 volumes"):
        read_volume(tmp_path)


def test_read_volume_does_not_stitch_angled_stacks_with_gaps(tmp_path):
    """The axial stacks of a lumbar MR each follow one disc, and only their corners overlap."""
    for index, angle in enumerate((8, 20)):
        rotation = Rotation.from_euler("x", angle, degrees=True).as_matrix()
        grid = Grid.axial((3, 60, 16), AXIAL_SPACING, (0, -60, 0))
        grid = grid.moved(create_affine_matrix(rotation, np.array([0, 0, 25 * index])))
        write_series(sample_ramp(grid), tmp_path, **MR_TAGS)
    with pytest.raises(InputError, match="holds 2 volumes"):
        read_volume(tmp_path)
