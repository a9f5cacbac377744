"""The public functions that show where to review a fused label map first."""

from collections.abc import Sequence
from dataclasses import replace

from boneatlas.common.errors import InputError
from boneatlas.core.extents import is_cropped_to_labels
from boneatlas.core.grid import Grid
from boneatlas.core.run_length import EMPTY_MASK
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas, create_resampled_atlas
from boneatlas.fusion.encoding import check_overlap, encode_atlases, match_labels_by_name
from boneatlas.fusion.uncertainty import (
    DEFAULT_REGION_COUNT,
    UncertainRegion,
    compute_encoded_disagreement,
    find_uncertain_regions,
)


def disagreement(atlases: Sequence[LabelMap], fused: LabelMap) -> Volume:
    """Map the fraction of label maps that disagree with a fused label map.

    An error that all the label maps share does not show.

    Args:
        atlases: The label maps that were fused, as `read_labels` returns them. They must be aligned in
            patient space, and may be on any grids. Bones are matched by name, and by value where they
            have no name.
        fused: The fused label map, such as the `labels` of the result of `fuse_labels`.

    Returns:
        A volume on the grid of `fused`, with values from 0 to 1. At each voxel it is the fraction whose
        label differs from that of `fused`, of the label maps whose field of view contains the voxel.

    Raises:
        InputError: `atlases` is empty, an input is not a `LabelMap`, or a label map does not overlap `fused`.
    """
    if not isinstance(atlases, Sequence) or isinstance(atlases, str) or not atlases:
        raise InputError("`atlases` must be a list of at least one label map.")
    inputs = {"`fused`": fused} | {f"label map {n}": labels for n, labels in enumerate(atlases, start=1)}
    for name, labels in inputs.items():
        _check_label_map(name, labels)
    encoded = encode_atlases([_create_atlas(name, labels, fused.grid) for name, labels in inputs.items()])
    check_overlap(encoded)
    encoded = [
        replace(atlas, outside_fov=EMPTY_MASK) if is_cropped_to_labels(labels) else atlas
        for atlas, labels in zip(encoded, inputs.values(), strict=True)
    ]
    (encoded_fused, *encoded_atlases), _ = match_labels_by_name(encoded)
    return compute_encoded_disagreement(encoded_atlases, encoded_fused.masks)


def doubtful_regions(
    disagreement: Volume, fused: LabelMap, count: int = DEFAULT_REGION_COUNT
) -> list[UncertainRegion]:
    """List the regions in which the disagreement is both high and thick.

    The map is smoothed by 4 mm, which suppresses the thin rim around every bone, and its peaks are listed.

    Args:
        disagreement: The map that the function `disagreement` returns, or that a review has written.
        fused: The fused label map, which gives the regions their names. It may be on another grid.
        count: The maximum number of regions.

    Returns:
        The regions in descending order of disagreement, with centres that are more than 30 mm apart.

    Raises:
        InputError: An input has another type, or `fused` does not overlap `disagreement`.
    """
    if not isinstance(disagreement, Volume):
        raise InputError("`disagreement` is not a Volume. Read the file with read_volume first.")
    _check_label_map("`fused`", fused)
    atlas = _create_atlas("`fused`", fused, disagreement.grid)
    if atlas.load_fov_mask and not atlas.load_fov_mask().array.any():
        raise InputError("`fused` does not overlap `disagreement`. Check that both are of the same scan.")
    return find_uncertain_regions(disagreement, atlas.load_labels(), count)


def _check_label_map(name: str, labels: object) -> None:
    if not isinstance(labels, LabelMap) or labels.array.dtype.kind not in "biu":
        raise InputError(f"{name} is not a LabelMap of integers. Convert it with read_labels first.")


def _create_atlas(name: str, labels: LabelMap, grid: Grid) -> AlignedAtlas:
    return create_resampled_atlas(name, lambda: labels, labels.grid, grid)
