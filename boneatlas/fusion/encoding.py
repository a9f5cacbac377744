"""The run-length encoded form of the atlases' labels, on which all fusion methods work."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from boneatlas.common.anatomy import ANY_BONE, format_placeholder_name
from boneatlas.common.errors import InputError
from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.core.grid import Grid
from boneatlas.core.label_table import LabelTable, build_label_table
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.run_length import EMPTY_MASK, RunLengthMask, encode_labels, encode_mask, unite_masks
from boneatlas.fusion.aligned_atlas import AlignedAtlas

# The working memory for loading and encoding one atlas.
BYTES_PER_VOXEL = 5


@dataclass(frozen=True, eq=False)
class EncodedAtlas:
    """An atlas whose labels and field of view are loaded and run-length encoded.

    Attributes:
        atlas: The source, which loads the images.
        grid: The grid into which the masks index.
        masks: The mask of each label value. No mask intersects `outside_fov`.
        names: The name of each label value that has one.
        outside_fov: The voxels outside the atlas's field of view, where it has no vote.
    """

    atlas: AlignedAtlas
    grid: Grid
    masks: dict[int, RunLengthMask]
    names: dict[int, str]
    outside_fov: RunLengthMask

    @cached_property
    def foreground(self) -> RunLengthMask:
        """The union of all bones."""
        return unite_masks(list(self.masks.values()))

    @cached_property
    def digest(self) -> bytes:
        """A hash of the masks. Sorting by it makes floating-point sums independent of the input order."""
        digest = hashlib.sha256()
        for value, mask in [(0, self.outside_fov), *sorted(self.masks.items())]:
            digest.update(np.concatenate(([value], mask.starts, mask.stops)).data)
        return digest.digest()


def encode_atlas(atlas: AlignedAtlas) -> EncodedAtlas:
    """Load and encode the labels and the field of view of `atlas`."""
    labels = atlas.load_labels()
    array, outside_fov = labels.array, EMPTY_MASK
    if atlas.load_fov_mask:
        fov_mask = atlas.load_fov_mask()
        _check_grid(fov_mask.grid, labels.grid, f"The field of view of {atlas.name}")
        in_fov = fov_mask.array.astype(bool, copy=False)
        array = array * in_fov
        outside_fov = encode_mask(in_fov).invert(in_fov.size)
    return EncodedAtlas(atlas, labels.grid, encode_labels(array), labels.names, outside_fov)


def encode_atlases(
    atlases: Sequence[AlignedAtlas], progress: Progress = ignore_progress
) -> list[EncodedAtlas]:
    """Encode `atlases`, which must have unique names and share one grid. Each is loaded once."""
    if not atlases:
        raise InputError("There is nothing to fuse. Give at least one atlas.")
    if len({atlas.name for atlas in atlases}) < len(atlases):
        raise InputError("Two atlases have the same name. Give each atlas a unique name.")
    # The first atlas gives the size of the grid, which limits how many are loaded concurrently.
    first = encode_atlas(atlases[0])
    others = map_in_threads(encode_atlas, atlases[1:], BYTES_PER_VOXEL * first.grid.voxel_count)
    encoded_atlases = list(track_progress(chain([first], others), len(atlases), "Reading labels", progress))
    for encoded in encoded_atlases:
        _check_grid(encoded.grid, first.grid, f"The label map of {encoded.atlas.name}")
    return encoded_atlases


def check_overlap(atlases: Sequence[EncodedAtlas]) -> None:
    """Raise `InputError` if the field of view of an atlas does not intersect the first atlas's grid."""
    for encoded in atlases:
        if len(encoded.outside_fov) == encoded.grid.voxel_count:
            raise InputError(
                f"{encoded.atlas.name} does not overlap {atlases[0].atlas.name}. "
                "Label maps must be aligned in patient space: register them first."
            )


def match_labels_by_name(atlases: Sequence[EncodedAtlas]) -> tuple[list[EncodedAtlas], LabelTable]:
    """Renumber `atlases` so that each bone has the same value in all, and return them with that numbering."""
    names_by_atlas = [
        {value: format_placeholder_name(value) for value in atlas.masks} | atlas.names for atlas in atlases
    ]
    table = build_label_table(names_by_atlas)

    def renumber_labels(atlas: EncodedAtlas, names: dict[int, str]) -> EncodedAtlas:
        new_values = {value: table.get_value(names[value]) for value in atlas.masks}
        masks = {
            new_value: unite_masks([atlas.masks[old] for old, new in new_values.items() if new == new_value])
            for new_value in set(new_values.values())
        }
        return replace(atlas, masks=masks, names=table.names)

    return list(map(renumber_labels, atlases, names_by_atlas)), table


def collect_label_names(atlases: Sequence[EncodedAtlas]) -> dict[int, str]:
    """Return the name of every label value that occurs in `atlases`, in ascending order of value."""
    values = sorted({value for atlas in atlases for value in atlas.masks})
    return {
        value: min(
            (atlas.names[value] for atlas in atlases if value in atlas.names),
            default=ANY_BONE if len(values) == 1 else format_placeholder_name(value),
        )
        for value in values
    }


def _check_grid(grid: Grid, expected_grid: Grid, subject: str) -> None:
    if not grid.matches(expected_grid):
        raise InputError(f"{subject} is not on the grid of the other images. Resample it to that grid.")
