"""Evaluation of a label map against a reference. Each is a file or a volume, on any grid."""

from pathlib import Path

import numpy as np

from boneatlas.common.errors import BoneAtlasError, InputError
from boneatlas.core.extents import extend_grid, find_grid_bounds, find_label_bounds, is_cropped_to_labels
from boneatlas.core.field_of_view import resample_fov_mask
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.cases import threshold_bone
from boneatlas.io.images import VolumeSource, get_source_name, read_ct, read_mask, read_volume
from boneatlas.io.labels import read_labels
from boneatlas.io.memory import require_memory
from boneatlas.metrics.comparison import Comparison, compare_labels
from boneatlas.workflows.run import Run

# Every CT has some fat or air below this value, and no label map has.
MAX_FAT_HU = -50
# The two label maps, their relabelled copies and the masks.
BYTES_PER_VOXEL = 8


def evaluate(result: VolumeSource, reference: VolumeSource, mask: VolumeSource | None = None) -> Comparison:
    """Measure the overlap, the surface distances and the fragments of a label map against a reference.

    The measures are computed on the grid of `result`, which is extended so that reference labels outside it
    count as missed. Bones are matched by name, and by value where they have no name.

    Args:
        result: The label map to evaluate, as a path or a `LabelMap`. A result directory stands for its
            `labels.nii.gz`.
        reference: The reference label map, in the same forms, or a CT in HU. The bone of a CT is what lies
            above 140 HU, and only the field of view that it shares with `result` is measured.
        mask: An image that is above 0 in the region to measure. By default, the whole grid is measured.

    Returns:
        The measures for all bones together and for each bone.

    Raises:
        InputError: An input is unreadable, `reference` is neither a label map nor a CT, or the inputs do
            not overlap.
    """
    with Run("evaluate"):
        predicted = read_labels(_resolve_result_directory(result), allow_empty=True)
        expected, is_from_ct = _read_reference(_resolve_result_directory(reference))
        result_name = get_source_name(result, "the result")
        in_fov = resample_fov_mask(expected.grid, predicted.grid).array
        if not in_fov.any():
            raise InputError(
                f"{get_source_name(reference, 'The reference')} does not overlap {result_name}. "
                "Check that both are of the same scan, and that each kept its position in patient space."
            )
        grid = _create_comparison_grid(predicted, expected, is_from_ct)
        if grid.shape != predicted.grid.shape:
            require_memory(BYTES_PER_VOXEL * grid.voxel_count, "The grid that contains both label maps")
            predicted, in_fov = resample(predicted, grid), resample_fov_mask(expected.grid, grid).array
        valid_mask = in_fov if is_from_ct else None
        if mask is not None:
            in_mask = resample(read_mask(mask), grid).array
            if not (in_mask & in_fov).any():
                raise InputError(
                    f"{get_source_name(mask, 'The mask')} marks nothing where {result_name} and its "
                    "reference overlap. Check that it belongs to the same scan."
                )
            valid_mask = in_mask if valid_mask is None else in_mask & valid_mask
        return compare_labels(
            predicted, resample(expected, grid), None if valid_mask is None else Volume(valid_mask, grid)
        )


def _create_comparison_grid(predicted: LabelMap, expected: LabelMap, is_from_ct: bool) -> Grid:
    """Return the grid of `predicted`, extended over that of `expected` if bone outside it counts as missed.

    A CT shows bone outside the field of view of the segmented image, which no result could contain.
    """
    grid = predicted.grid
    if not expected.array.any():
        return grid
    has_outside_labels = extend_grid(grid, find_label_bounds(expected, grid)).shape != grid.shape
    if not (is_cropped_to_labels(predicted) or (has_outside_labels and not is_from_ct)):
        return grid
    bounds = [find_grid_bounds(expected.grid, grid)]
    if is_cropped_to_labels(expected) and not is_from_ct:
        # The edge of a grid is not a surface, so a cropped label map gets one voxel of background around it.
        bounds += [find_grid_bounds(grid, grid)] if is_cropped_to_labels(predicted) else []
        bounds = [entry + np.array([[-1], [1]]) for entry in bounds]
    return extend_grid(grid, *bounds)


def _resolve_result_directory(source: VolumeSource) -> VolumeSource:
    """Return the label map in `source` if that is a result directory, and otherwise `source` itself."""
    if not isinstance(source, Volume) and (labels_path := Path(source) / "labels.nii.gz").is_file():
        return labels_path
    return source


def _read_reference(source: VolumeSource) -> tuple[LabelMap, bool]:
    """Return the reference labels, and whether they were thresholded from a CT."""
    try:
        return read_labels(source), False
    except BoneAtlasError as label_error:
        try:
            is_ct = (read_volume(source).array < MAX_FAT_HU).any()
        except BoneAtlasError:
            raise label_error from None
        if not is_ct:
            raise
    return threshold_bone(read_ct(source)), True
