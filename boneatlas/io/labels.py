"""Reading and writing label maps with their names."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boneatlas.common.anatomy import format_placeholder_name
from boneatlas.common.errors import InputError
from boneatlas.common.files.choices import split_choice
from boneatlas.common.files.tables import read_names, write_names
from boneatlas.core.arrays import Voxels
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io.errors import create_2d_image_error
from boneatlas.io.file_names import SEGMENTATION_EXTENSIONS, split_extension
from boneatlas.io.images import VolumeSource, get_source_name, load_volume, open_image, write_volume
from boneatlas.io.label_names import find_names_file, get_names_path
from boneatlas.io.seg_nrrd import create_segment_fields, merge_segments

MAX_LABEL_COUNT = 1000
MAX_LABEL_VALUE = 2**32 - 1
# Labels that were stored as floating-point numbers may have a rounding error.
INTEGER_TOLERANCE = 0.05
# An 8-bit image has few enough values to be a label map, but its runs of equal values are short. An array
# counts as an image if it exceeds all three of these thresholds.
IMAGE_VALUE_COUNT_THRESHOLD = 64
IMAGE_RUN_COUNT_THRESHOLD = 50_000
IMAGE_RUNS_PER_VOXEL_THRESHOLD = 0.2
CHUNK_VOXELS = 1 << 20


def read_labels(source: VolumeSource, *, allow_empty: bool = False) -> LabelMap:
    """Read a label map and the names of its labels.

    A `.seg.nrrd` file contains its names. For any other file `NAME.nii.gz`, they come from `NAME.labels.csv`,
    or else from the `labels.csv` in the same directory unless that table belongs to other label maps. A
    case's `labels.nii.gz` also uses the `labels.csv` of its library. A value without a name gets a
    placeholder, such as `label 3`.

    Args:
        source: A path in any form that `read_volume` accepts, a `Volume`, or a `LabelMap` with its names.
        allow_empty: Whether to accept a label map in which every voxel is 0. By default that is an error.

    Returns:
        The labels in the smallest unsigned integer type, with a name for exactly the non-zero values that
        occur. NaN becomes 0. Where the segments of a `.seg.nrrd` overlap, a named bone takes precedence over
        any other segment, and otherwise the smaller segment over the larger.

    Raises:
        InputError: The image is empty or is not a label map, its table of names is ambiguous, other
            segments cover most of a segment, or `read_volume` rejects the file.
        ResourceError: The label map does not fit in memory.
    """
    names: Mapping[int, str]
    if isinstance(source, Volume):
        volume, names = source, source.names if isinstance(source, LabelMap) else {}
    else:
        volume, names = _read_with_names(source)
    source_name = get_source_name(source, "The label map")
    array, values = _convert_to_labels(volume.array, source_name)
    if not values and not allow_empty:
        raise InputError(f"{source_name} is an empty label map: every voxel is 0. Export the labels again.")
    return LabelMap(
        array, volume.grid, {value: names.get(value, format_placeholder_name(value)) for value in values}
    )


def write_labels(labels: LabelMap, directory: Path) -> None:
    """Write `labels.nii.gz` and `labels.csv` to `directory`."""
    write_segmentation(labels, directory / "labels.nii.gz")


def write_segmentation(labels: LabelMap, path: Path | str) -> None:
    """Write a label map with its names, so that `read_labels` restores both. Existing files are replaced.

    Args:
        labels: The label map.
        path: The output file. A `.seg.nrrd` file stores the names and colours of the segments for Slicer.
            With any other extension that `write_volume` accepts, the names go to a table in the same
            directory: `labels.csv` for `labels.nii.gz`, and `NAME.labels.csv` for `NAME.nii.gz`.

    Raises:
        InputError: The extension does not name a format that can be written.
        OutputError: ITK could not write an NRRD or MetaImage file.
        OSError: The operating system could not create a file.
    """
    path = Path(path)
    if split_extension(path)[1] in SEGMENTATION_EXTENSIONS:
        write_volume(labels, path, create_segment_fields(labels))
    else:
        write_volume(labels, path)
        write_names(labels.names, get_names_path(path))


def _read_with_names(source: Path | str) -> tuple[Volume, dict[int, str]]:
    image, path = open_image(source), split_choice(source)[0]
    if image.is_segmentation:
        array, names = merge_segments(path, image.load(), image.fields)
        return Volume(array, image.grid), names
    # Only a segmentation can have a single slice, because Slicer crops it to its segments.
    if min(image.grid.shape) == 1:
        raise create_2d_image_error(path)
    names_path = find_names_file(path)
    volume = load_volume(image)
    if 0 < image.quantization_step < 1:
        volume = volume.with_array(
            _round_quantized_labels(volume.array, image.quantization_step, str(source))
        )
    return volume, read_names(names_path) if names_path else {}


def _round_quantized_labels(array: Voxels, quantization_step: float, source_name: str) -> Voxels:
    """Round `array` if it is integers that were quantized with `quantization_step`, and else return it.

    Each value is then within half a step of an integer, and no two values are nearest to the same integer.
    """
    values = _find_unique_values(array, source_name)
    integers = np.rint(values)
    is_near = np.abs(values - integers).max() <= quantization_step / 2 + INTEGER_TOLERANCE
    return np.rint(array) if is_near and len(set(integers)) == len(values) else array


def _convert_to_labels(array: Voxels, source_name: str) -> tuple[Voxels, list[int]]:
    """Return `array` in the smallest unsigned integer type, and its sorted non-zero values."""
    if array.dtype.kind == "f" and np.isnan(array.min()):
        array = np.where(np.isnan(array), 0, array)
    stored_values = _find_unique_values(array, source_name).astype(np.float64)
    rounded_values = np.rint(stored_values)
    is_label = np.abs(stored_values - np.clip(rounded_values, 0, MAX_LABEL_VALUE)) <= INTEGER_TOLERANCE
    if not is_label.all():
        raise InputError(
            f"{source_name} is not a label map: it holds the value {stored_values[~is_label][0]:.6g}. "
            "Labels are non-negative integers. Threshold a probability map, and resample labels with "
            "nearest-neighbour interpolation."
        )
    if not np.array_equal(stored_values, rounded_values):
        array = np.rint(array)
    values = sorted({int(value) for value in rounded_values} - {0})
    return np.ascontiguousarray(array, dtype=np.min_scalar_type(max(values, default=0))), values


def _find_unique_values(array: Voxels, source_name: str) -> NDArray[np.number]:
    """Return the unique values of `array`, possibly without 0, and reject a grey-scale image.

    Labels form long runs of equal values, so only the first voxel of each run is sorted.
    """
    voxels = array.reshape(-1)
    if voxels.dtype.kind in "bu" and (maximum := voxels.max(keepdims=True)) <= 1:
        return np.asarray(maximum)
    max_run_count = max(len(voxels) * IMAGE_RUNS_PER_VOXEL_THRESHOLD, IMAGE_RUN_COUNT_THRESHOLD)
    values, run_count = voxels[:1], 0
    for start in range(0, len(voxels), CHUNK_VOXELS):
        chunk = voxels[start : start + CHUNK_VOXELS + 1]
        run_values = chunk[1:][chunk[1:] != chunk[:-1]]
        values, run_count = np.union1d(values, run_values), run_count + len(run_values)
        is_image = len(values) > IMAGE_VALUE_COUNT_THRESHOLD and run_count > max_run_count
        if is_image or np.count_nonzero(values) > MAX_LABEL_COUNT:
            cause = "it varies from voxel to voxel" if is_image else f"it has over {MAX_LABEL_COUNT} values"
            raise InputError(
                f"{source_name} is not a label map: {cause}. Check that it is not an image given as labels."
            )
    return values
