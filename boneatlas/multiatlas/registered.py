"""Registered atlases, whose volumes are warped to the target only when they are needed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from boneatlas.core.arrays import FlatIndices, FloatArray, Points
from boneatlas.core.grid import Grid
from boneatlas.core.indexing import compute_voxel_positions
from boneatlas.core.label_table import LabelTable, relabel
from boneatlas.core.resampling import resample, sample_volume
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.atlas import Modality
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.multiatlas.diagnostics import AtlasOutcome
from boneatlas.multiatlas.prepare import PreparedAtlas
from boneatlas.registration.transforms.deformation import Deformation


@dataclass(frozen=True)
class Placement:
    """One registration of an atlas to the target.

    Attributes:
        atlas: The atlas, which may be mirrored.
        target_to_atlas: The deformation.
        region: The mask of the part of the target to which the registration applies, or None for all of it.
    """

    atlas: PreparedAtlas
    target_to_atlas: Deformation
    region: Volume | None = None

    def warp_valid_mask(self, grid: Grid) -> Volume:
        """Warp the valid mask to `grid`. It is false outside the atlas's field of view and `region`."""
        mask = self.target_to_atlas.warp_volume(self.atlas.read_valid_mask(), grid, fill=0)
        return mask.with_array(mask.array & resample(self.region, grid).array) if self.region else mask

    def sample_ct(self, points: Points) -> FloatArray:
        """Return the CT's values in HU at points of the target."""
        ct = self.atlas.read_image(Modality.CT)
        return sample_volume(ct, self.target_to_atlas.transform_points(points))


@dataclass(frozen=True)
class RegisteredAtlas:
    """An atlas with one placement for each region that it serves, such as each of two thighs.

    Attributes:
        placements: The placements. Each replaces the earlier ones wherever it is valid.
        label_table: The label values that the atlases of the library share.
    """

    placements: tuple[Placement, ...]
    label_table: LabelTable

    @property
    def atlas(self) -> PreparedAtlas:
        """The atlas of the first placement."""
        return self.placements[0].atlas

    def warp_labels(self, grid: Grid) -> LabelMap:
        """Warp the labels to `grid`, with the values of `label_table`."""
        return self._warp_volume(lambda atlas: relabel(atlas.read_labels(), self.label_table), grid, fill=0)

    def warp_valid_mask(self, grid: Grid) -> Volume:
        """Warp the valid mask to `grid`. It is false outside the atlas's field of view."""
        mask, *others = (placement.warp_valid_mask(grid) for placement in self.placements)
        for other in others:
            mask.array[other.array] = True
        return mask

    def warp_image(self, modality: Modality, grid: Grid) -> Volume:
        """Warp an image to `grid`. Outside its field of view, its edge values are repeated."""
        return self._warp_volume(lambda atlas: atlas.read_image(modality), grid, fill=None)

    def sample_ct(self, grid: Grid, flat_indices: FlatIndices) -> FloatArray:
        """Return the warped CT's values in HU at some voxels of `grid`."""
        points = compute_voxel_positions(grid, flat_indices)
        values = self.placements[0].sample_ct(points)
        for placement in self.placements[1:]:
            is_valid = placement.warp_valid_mask(grid).array.take(flat_indices)
            values[is_valid] = placement.sample_ct(points[is_valid])
        return values

    def create_aligned_atlas(self, grid: Grid) -> AlignedAtlas:
        """Return the atlas as an input of label fusion on `grid`."""
        modalities = self.atlas.modalities
        return AlignedAtlas(
            self.atlas.name,
            partial(self.warp_labels, grid),
            partial(self.warp_valid_mask, grid),
            partial(self.warp_image, Modality.MR) if Modality.MR in modalities else None,
            partial(self.sample_ct, grid) if Modality.CT in modalities else None,
            partial(self.warp_image, Modality.CT) if Modality.CT in modalities else None,
            self.atlas.ct_kvp,
        )

    def _warp_volume[AnyVolume: Volume](
        self, read_volume: Callable[[PreparedAtlas], AnyVolume], grid: Grid, fill: float | None
    ) -> AnyVolume:
        volumes = (
            placement.target_to_atlas.warp_volume(read_volume(placement.atlas), grid, fill)
            for placement in self.placements
        )
        result = next(volumes)
        for placement, volume in zip(self.placements[1:], volumes, strict=True):
            np.copyto(result.array, volume.array, where=placement.warp_valid_mask(grid).array)
        return result


@dataclass(frozen=True)
class RegisteredLibrary:
    """The result of registering a library to one target.

    Attributes:
        grid: The target's grid, in the canonical axis order.
        label_table: The label values that the atlases share.
        atlases: Each atlas that has a deformation, by name, even if screening rejected it.
        outcomes: The outcome of every atlas, in the library's order.
    """

    grid: Grid
    label_table: LabelTable
    atlases: dict[str, RegisteredAtlas]
    outcomes: list[AtlasOutcome]

    @property
    def used_atlases(self) -> list[RegisteredAtlas]:
        """The atlases that passed screening."""
        return [self.atlases[outcome.name] for outcome in self.outcomes if outcome.used]

    def create_aligned_atlases(self) -> list[AlignedAtlas]:
        """Return the used atlases as inputs of label fusion on `grid`."""
        return [atlas.create_aligned_atlas(self.grid) for atlas in self.used_atlases]
