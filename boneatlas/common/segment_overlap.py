"""The rule that flattens the overlapping segments of a Slicer segmentation into one label for each voxel."""

from collections.abc import Sequence

from boneatlas.common.anatomy import ANY_BONE, KNOWN_BONES, normalize_name, standardize_name
from boneatlas.common.errors import InputError
from boneatlas.common.terminology import get_term

MIN_VISIBLE_FRACTION = 0.5


def sort_by_precedence(names: Sequence[str], voxel_counts: Sequence[int]) -> list[int]:
    """Return the indices of the segments in the order in which to paint them, so that the last one wins.

    A named bone takes precedence over any other segment, and otherwise the smaller segment over the larger.
    """
    return sorted(range(len(names)), key=lambda index: (_is_named_bone(names[index]), -voxel_counts[index]))


def check_segments_visible(
    source_name: object, names: Sequence[str], voxel_counts: Sequence[int], visible_counts: Sequence[int]
) -> None:
    """Reject a segmentation in which flattening leaves too few of the voxels of a segment.

    A segment that is just called `bone` is exempt, because the bones that cover it are bone too.
    """
    for name, voxel_count, visible_count in zip(names, voxel_counts, visible_counts, strict=True):
        if visible_count < MIN_VISIBLE_FRACTION * voxel_count and normalize_name(name) != ANY_BONE:
            raise InputError(
                f"{source_name} has overlapping segments: others cover {1 - visible_count / voxel_count:.0%} "
                f'of "{name}", and a voxel can have only one label. Delete that segment or the overlap.'
            )


def _is_named_bone(name: str) -> bool:
    is_known = standardize_name(name) in KNOWN_BONES or get_term(name) != get_term("tissue")
    return is_known and normalize_name(name) != ANY_BONE
