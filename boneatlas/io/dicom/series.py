"""Selecting a volume among DICOM files, and reconstructing its grid and its voxels."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boneatlas.common.errors import InputError
from boneatlas.common.files.choices import select_volume_index, split_choice
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import FloatArray, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.io.dicom.pixels import release_cached_file
from boneatlas.io.dicom.slices import Slice, read_metadata, read_pixels, read_slices
from boneatlas.io.dicom.stacks import (
    POSITION_TOLERANCE_MM,
    SPACING_TOLERANCE_FRACTION,
    Stack,
    compute_normal,
    compute_offsets,
    group_into_stacks,
    has_even_spacing,
    is_collinear,
)
from boneatlas.io.dicom.stations import create_stitched_grid, find_stations, stitch_stations
from boneatlas.io.errors import create_2d_image_error, create_geometry_error
from boneatlas.io.file_names import list_visible_files
from boneatlas.io.stored_image import StoredImage, VolumeStack

logger = logging.getLogger(__name__)

# An unevenly spaced series gets a grid with its smallest gap, but no finer than this fraction of the median.
MIN_RESAMPLED_GAP_FRACTION = 0.25
# A gap that is wider than its neighbours by the first ratio may hide a slice, and by the second always does.
SUSPECT_GAP_RATIO = 1.5
MAX_GAP_RATIO = 3
# The voxels are loaded as float32, and usually converted to int16.
LOADING_BYTES_PER_VOXEL = 6
# The weighted sum, the sum of the weights, and the copies of one station.
STITCHING_BYTES_PER_VOXEL = 16


@dataclass(frozen=True)
class Series:
    """The slices of one volume, or of one station of a stitched volume.

    Attributes:
        slices: The slices, in the order of the first array axis.
        grid: The grid of the volume.
        is_evenly_spaced: Whether each slice is a plane of `grid`. Otherwise the planes are interpolated.
    """

    slices: list[Slice]
    grid: Grid
    is_evenly_spaced: bool

    @property
    def files(self) -> list[Path]:
        """The file of each slice, in order and without duplicates."""
        return list(dict.fromkeys(slice_.file for slice_ in self.slices))


def find_series(source: Path | str) -> list[Series]:
    """Return the stations of the only volume in a directory or a multi-frame file, or of the `#` choice.

    A volume that is not stitched from several stations has one.
    """
    path, choice = split_choice(source)
    stacks = group_into_stacks(slice_ for file in list_visible_files(path) for slice_ in read_slices(file))
    if not stacks:
        raise InputError(
            f"{path} holds no DICOM scan. Give an image file, or the directory of a CT, MR or PET series."
        )
    stacks = [stack for stack in stacks if len(stack) > 1]
    if not stacks:
        raise create_2d_image_error(path)
    stations = _select_volume(path, stacks, choice)
    logger.debug("Selected %d of %d DICOM stacks.", len(stations), len(stacks))
    return [_create_series(path, stack) for stack in stations]


def open_dicom(source: Path | str) -> StoredImage:
    """Read the headers of the volume that `find_series` returns."""
    stations = find_series(source)
    first, is_stitched = stations[0], len(stations) > 1
    grid = create_stitched_grid([series.grid for series in stations]) if is_stitched else first.grid

    def load() -> VolumeStack:
        volumes = (Volume(_read_voxels(series), series.grid) for series in stations)
        return (stitch_stations(volumes, grid) if is_stitched else next(volumes).array)[np.newaxis]

    return StoredImage(
        grid,
        volume_count=1,
        bytes_per_voxel=STITCHING_BYTES_PER_VOXEL if is_stitched else LOADING_BYTES_PER_VOXEL,
        load=load,
        fields={"Modality": first.slices[0].modality},
        metadata=read_metadata(first.files[0]),
    )


def _select_volume(path: Path, stacks: list[Stack], choice: str | None) -> list[Stack]:
    """Return the stations of the volume that `choice` selects.

    Stations in one series are listed only as their stitched volume. A station that is a series of its own is
    also listed alone, before the stitched volumes, but its description selects the stitched volume.
    """
    volumes = [[index] for index in range(len(stacks))]
    stitched_volumes = []
    for indices in find_stations(stacks):
        if len({stacks[index][0].series_uid for index in indices}) == 1:
            volumes[volumes.index([min(indices)])] = indices
            volumes = [volume for volume in volumes if volume == indices or volume[0] not in indices]
        else:
            stitched_volumes.append(indices)
    station_indices = {index for volume in stitched_volumes for index in volume}
    volumes += stitched_volumes
    is_station = [len(volume) == 1 and volume[0] in station_indices for volume in volumes]
    if choice is None and is_station.count(False) == 1:
        volume = volumes[is_station.index(False)]
    else:
        descriptions = [stacks[volume[0]][0].description for volume in volumes]
        stitched_descriptions = {stacks[volume[0]][0].description for volume in stitched_volumes}
        descriptions = [
            f"station of {text}" if flag and text in stitched_descriptions else text
            for text, flag in zip(descriptions, is_station, strict=True)
        ]
        details = [_describe_volume([stacks[index] for index in volume]) for volume in volumes]
        volume = volumes[select_volume_index(path, descriptions, choice, details)]
    return [stacks[index] for index in volume]


def _describe_volume(stations: list[Stack]) -> str:
    first = stations[0][0]
    size = f"{len(stations)} stations stitched" if len(stations) > 1 else f"{len(stations[0])} slices"
    return ", ".join([f"{first.modality} series {first.series_number}", *first.contrast, size])


def _create_series(path: Path, stack: Stack) -> Series:
    """Sort `stack` along its normal, check that its slices form one volume, and compute its grid."""
    if not compute_normal(stack).any():
        raise create_geometry_error(path)
    slices = [stack[index] for index in np.argsort(compute_offsets(stack), kind="stable")]
    positions = np.array([slice_.position for slice_ in slices])
    gaps_mm = np.diff(compute_offsets(slices))
    if gaps_mm.min() < POSITION_TOLERANCE_MM:
        first, second = slices[gaps_mm.argmin() :][:2]
        raise InputError(
            f"{path} has two slices at the same position ({first.file.name} and {second.file.name}), and "
            "their headers do not tell which volume each belongs to. Keep one acquisition in the directory."
        )
    if not is_collinear(slices):
        raise InputError(
            f"{path} has slices that are shifted sideways against each other, and that do not form "
            "stations. Keep one acquisition in the directory."
        )
    is_evenly_spaced, plane_count = has_even_spacing(slices), len(slices)
    if not is_evenly_spaced:
        _check_no_missing_slices(path, slices, gaps_mm)
        spacing_mm = max(gaps_mm.min(), np.median(gaps_mm) * MIN_RESAMPLED_GAP_FRACTION)
        plane_count = round(gaps_mm.sum() / spacing_mm) + 1
        logger.info("Interpolating %d unevenly spaced DICOM slices to %d planes.", len(slices), plane_count)
    # With a tilted gantry this step is not along the normal, and the grid is sheared.
    plane_step = (positions[-1] - positions[0]) / (plane_count - 1)
    column_step, row_step = np.reshape(slices[0].pixel_steps, (2, 3))
    axes = np.column_stack([plane_step, row_step, column_step])
    grid = Grid((plane_count, *slices[0].shape), create_affine_matrix(axes, positions[0]))
    return Series(slices, grid, is_evenly_spaced)


def _check_no_missing_slices(path: Path, slices: list[Slice], gaps_mm: FloatArray) -> None:
    """Distinguish missing slices from an intended change of the slice spacing.

    A slice is missing where the instance numbers skip across a wide gap, or where one gap is an integer
    multiple of the median of the five gaps around it, or is much wider than that median.
    """
    number_steps = np.abs(np.diff([slice_.number for slice_ in slices]))
    skips_number = (number_steps > np.median(number_steps)) & (gaps_mm > SUSPECT_GAP_RATIO * gaps_mm.min())
    local_medians_mm = np.median(sliding_window_view(np.pad(gaps_mm, 2, mode="reflect"), 5), axis=1)
    gap_ratios = gaps_mm / local_medians_mm
    is_multiple = np.abs(gap_ratios - np.rint(gap_ratios)) < SPACING_TOLERANCE_FRACTION
    is_missing = (
        skips_number | (is_multiple & (gap_ratios > SUSPECT_GAP_RATIO)) | (gap_ratios > MAX_GAP_RATIO)
    )
    if is_missing.any():
        index = int(is_missing.argmax())
        raise InputError(
            f"{path} is missing a slice: {slices[index].file.name} and {slices[index + 1].file.name} are "
            f"{gaps_mm[index]:.3g} mm apart, and others {gaps_mm.min():.3g} mm. "
            "Copy or export the whole series again."
        )


def _read_voxels(series: Series) -> Voxels:
    """Return the rescaled voxels, as int16 if that is lossless and otherwise as float32."""
    array = np.empty((len(series.slices), *series.grid.shape[1:]), np.float32)
    try:
        for plane, slice_ in zip(array, series.slices, strict=True):
            plane[:] = read_pixels(slice_)
    finally:
        release_cached_file()
    if not series.is_evenly_spaced:
        return _interpolate_planes(array, series)
    is_integer = all(slice_.slope.is_integer() and slice_.intercept.is_integer() for slice_ in series.slices)
    if is_integer and max(-array.min(), array.max()) <= np.iinfo(np.int16).max:
        return array.astype(np.int16)
    return array


def _interpolate_planes(array: Voxels, series: Series) -> Voxels:
    """Interpolate the unevenly spaced slices in `array` linearly to the planes of `series.grid`."""
    plane_indices = series.grid.to_index(np.array([slice_.position for slice_ in series.slices]))[:, 0]
    slice_indices = np.interp(np.arange(series.grid.shape[0]), plane_indices, np.arange(len(array)))
    result = np.empty(series.grid.shape, np.float32)
    for plane, slice_index in zip(result, slice_indices, strict=True):
        lower = min(int(slice_index), len(array) - 2)
        plane[:] = array[lower] + (array[lower + 1] - array[lower]) * (slice_index - lower)
    return result
