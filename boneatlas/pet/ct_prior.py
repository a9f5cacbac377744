"""The tissues that the aligned atlases' CTs expect in the target, as a check on its attenuation maps.

The CTs are independent of the contrast of the target's MR, and of the bones that the atlases' labels cover.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boneatlas.common.anatomy import BONE_THRESHOLD_HU, DENSE_BONE_THRESHOLD_HU, MAX_UNLABELLED_BONE_FRACTION
from boneatlas.core.arrays import Mask
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import convert_to_voxels
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.pet.body_outline import dilate_mask
from boneatlas.pet.pseudo_ct import find_lung_class

logger = logging.getLogger(__name__)

SAMPLING_BYTES_PER_VOXEL = 8


@dataclass(frozen=True)
class CtPriorConfig:
    """The parameters of the comparison of the target with the atlases' CTs.

    Attributes:
        spacing_mm: The spacing of the points at which they are compared.
        muscle_range_hu: The CT numbers of muscle and of the organs.
        fat_range_hu: The CT numbers of fat.
        min_tissue_hu: The CT number above which a point is neither lung nor air.
        max_bone_distance_mm: The distance from bone within which the registration is trusted to find fat.
        min_point_count: The number of points of fat and of muscle that a comparison of the two needs.
        min_muscle_ratio: The lowest median intensity of muscle, as a fraction of the brightest tissue's.
            It is about 0.3 in T1, and 0.05 in a fat image.
        min_dark_fat_ratio: Fat has no signal if its lower quartile is below this fraction of muscle's median.
        min_bright_fat_ratio: Fat has signal in any case if its 90th percentile is above this multiple of it.
        max_false_lung_fraction: The largest fraction of the lung class at which the CTs may have tissue.
    """

    spacing_mm: float = 4.0
    muscle_range_hu: tuple[int, int] = (20, 90)
    fat_range_hu: tuple[int, int] = (-150, -40)
    min_tissue_hu: int = -200
    max_bone_distance_mm: float = 25.0
    min_point_count: int = 50
    min_muscle_ratio: float = 0.1
    min_dark_fat_ratio: float = 0.2
    min_bright_fat_ratio: float = 1.25
    max_false_lung_fraction: float = 0.9


DEFAULT_CT_PRIOR = CtPriorConfig()


@dataclass(frozen=True, eq=False)
class CtPrior:
    """The points of `grid` at which most of the atlases that cover them have each tissue.

    Attributes:
        grid: A coarse grid with the target's axes.
        muscle: The mask of muscle and of the organs.
        fat: The mask of fat.
        tissue: The mask of everything but lung and air.
        omits_bone: Whether the atlases' labels omit a material part of the bone in their CTs.
    """

    grid: Grid
    muscle: Mask
    fat: Mask
    tissue: Mask
    omits_bone: bool


def compute_ct_prior(atlases: Sequence[AlignedAtlas], target_grid: Grid, config: CtPriorConfig) -> CtPrior:
    """Let each of `atlases` that has a CT vote on the tissue in its field of view."""
    # The points are voxel centres, so that the labels need no further interpolation.
    steps = convert_to_voxels(config.spacing_mm, target_grid.spacing)
    shape = tuple(-(-np.array(target_grid.shape) // steps))
    grid = Grid(shape, target_grid.index_to_world @ np.diag([*steps, 1]))
    ranges_hu = (config.muscle_range_hu, config.fat_range_hu, (config.min_tissue_hu, np.inf))

    def sample_atlas(atlas: AlignedAtlas) -> tuple[Mask, Mask, Mask]:
        """Return the votes, the field of view, and whether each point of dense bone is unlabelled."""
        assert atlas.load_ct
        hu = atlas.load_ct(grid).array
        in_fov = (
            resample(atlas.load_fov_mask(), grid).array if atlas.load_fov_mask else np.ones(grid.shape, bool)
        )
        # Blur extends a dense cortex beyond its label.
        near_label = dilate_mask(resample(atlas.load_labels(), grid).array > 0)
        votes = np.array([in_fov & (low < hu) & (hu < high) for low, high in ranges_hu])
        return votes, in_fov, ~near_label[in_fov & (hu > DENSE_BONE_THRESHOLD_HU)]

    vote_counts, voter_counts = (
        np.zeros((len(ranges_hu), *grid.shape), np.int32),
        np.zeros(grid.shape, np.int32),
    )
    unlabelled_count = bone_count = 0
    voters = [atlas for atlas in atlases if atlas.load_ct]
    bytes_per_atlas = SAMPLING_BYTES_PER_VOXEL * target_grid.voxel_count
    for votes, in_fov, is_unlabelled in map_in_threads(sample_atlas, voters, bytes_per_atlas):
        vote_counts += votes
        voter_counts += in_fov
        unlabelled_count, bone_count = (
            unlabelled_count + int(is_unlabelled.sum()),
            bone_count + len(is_unlabelled),
        )
    logger.debug("The labels omit %d of %d points of dense bone.", unlabelled_count, bone_count)
    muscle, fat, tissue = 2 * vote_counts > voter_counts
    return CtPrior(grid, muscle, fat, tissue, unlabelled_count > MAX_UNLABELLED_BONE_FRACTION * bone_count)


def label_bone_from_cts(atlases: Sequence[AlignedAtlas], target_grid: Grid) -> list[AlignedAtlas]:
    """Return those of `atlases` that have a CT, with its thresholded bone in place of their labels."""

    def label_atlas(atlas: AlignedAtlas) -> AlignedAtlas:
        def load_labels() -> LabelMap:
            assert atlas.load_ct
            bone = atlas.load_ct(target_grid).array > BONE_THRESHOLD_HU
            if atlas.load_fov_mask:
                bone &= atlas.load_fov_mask().array
            return LabelMap(bone.view(np.uint8), target_grid, {1: "bone"})

        return replace(atlas, load_labels=load_labels)

    return [label_atlas(atlas) for atlas in atlases if atlas.load_ct]


def find_contrast_error(
    mr: Volume, labels: LabelMap, pseudo_ct: Volume, prior: CtPrior, config: CtPriorConfig
) -> str | None:
    """Return a clause that says which tissue `mr` cannot distinguish from air or lung, or None."""
    intensity = resample(mr, prior.grid, fill=None).array
    is_scanned = intensity > np.float32(mr.array.min())
    muscle, fat = prior.muscle & is_scanned, prior.fat & is_scanned
    bone_distance_mm = compute_distance_map(resample(labels, prior.grid).array > 0, prior.grid.spacing)
    deep_fat = fat & (bone_distance_mm < config.max_bone_distance_mm)
    if min(muscle.sum(), deep_fat.sum()) >= config.min_point_count:
        signal = intensity - np.percentile(intensity[is_scanned], 1)
        muscle_signal, brightest_signal = np.median(signal[muscle]), np.percentile(signal[muscle | fat], 98)
        dark_fat_signal, bright_fat_signal = (
            np.percentile(signal[deep_fat], 25),
            np.percentile(signal[fat], 90),
        )
        logger.debug(
            "Muscle has the signal %.3g, fat %.3g to %.3g, and the brightest tissue %.3g.",
            *(muscle_signal, dark_fat_signal, bright_fat_signal, brightest_signal),
        )
        if muscle_signal < config.min_muscle_ratio * brightest_signal:
            return "muscle is almost as dark as air, as in a Dixon fat image"
        if (
            dark_fat_signal < config.min_dark_fat_ratio * muscle_signal
            and bright_fat_signal < config.min_bright_fat_ratio * muscle_signal
        ):
            return "fat is almost as dark as air, as in a Dixon water image or with fat suppression"
    lung = resample(find_lung_class(pseudo_ct), prior.grid).array
    if lung.any() and prior.tissue[lung].mean() > config.max_false_lung_fraction:
        return "a region is as dark as lung where the atlases have none, as around a metal implant"
    return None
