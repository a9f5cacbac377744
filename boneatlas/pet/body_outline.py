"""Segmentation of the air outside the body, including where the field of view cuts through the body."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.core.arrays import Mask
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.volume import Volume

# The structuring element that connects a voxel to its four neighbours in the same axial slice.
_IN_PLANE_CONNECTIVITY = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True)
class BodyOutlineConfig:
    """The parameters that separate exterior air from dark tissue.

    Attributes:
        opening_radius_mm: The radius of the morphological opening of the dark voxels. Cortical bone is
            thinner than twice this radius, so the air cannot leak along it.
        seed_radius_mm: The minimum distance from tissue of a seed of the exterior air. A cortex that a
            corner of the image cuts is also open to the outside, but it is never this thick.
    """

    opening_radius_mm: float = 6.0
    seed_radius_mm: float = 10.0


def find_exterior_air(dark: Volume, padding: Mask, bone: Mask, config: BodyOutlineConfig) -> Mask:
    """Return the voxels of the mask `dark`, which has the canonical orientation, that are outside the body.

    `padding` marks the voxels for which the image has no data. Padding may cut through a bone, so the air
    does not propagate through it. `bone` marks the voxels at which bone is expected.
    """
    spacing, tissue = dark.grid.spacing, ~dark.array
    tissue_distance_mm = compute_distance_map(tissue, spacing)
    unenclosed = dark.array & ~_find_enclosed_voxels(tissue, axis=1) & ~_find_enclosed_voxels(tissue, axis=2)
    seeds = unenclosed & (tissue_distance_mm >= config.seed_radius_mm)
    eroded = (tissue_distance_mm > config.opening_radius_mm) & (
        ~padding | (tissue_distance_mm > 2 * config.seed_radius_mm)
    )
    # The connectivity is in-plane, because the air would otherwise follow the trachea into the lungs.
    eroded_air = _select_seeded_components(eroded, seeds, _IN_PLANE_CONNECTIVITY)
    air = dark.array & (compute_distance_map(eroded_air, spacing) <= config.opening_radius_mm + spacing.min())
    air |= _select_seeded_components(unenclosed & ~dilate_mask(padding), seeds)
    unenclosed_air = _select_seeded_components(unenclosed, seeds)
    air |= _select_seeded_components(padding, unenclosed_air, _IN_PLANE_CONNECTIVITY)
    # Only bone near tissue belongs to the body. Bone far out in the air is an error of the atlases.
    return air & ~(bone & (tissue_distance_mm <= config.opening_radius_mm))


def dilate_mask(mask: Mask, sigma_voxels: float = 0.4) -> Mask:
    """Dilate `mask` by the support of a Gaussian kernel with the standard deviation `sigma_voxels`."""
    return apply_gaussian(mask, sigma_voxels) > 0


def _select_seeded_components(mask: Mask, seeds: Mask, connectivity: Mask | None = None) -> Mask:
    """Return the connected components of `mask` that contain at least one voxel of `seeds`."""
    components, component_count = ndimage.label(mask, connectivity)
    is_seeded = np.zeros(component_count + 1, bool)
    is_seeded[components[seeds & mask]] = True
    return is_seeded[components]


def _find_enclosed_voxels(tissue: Mask, axis: int) -> Mask:
    """Return the voxels that have `tissue` on both sides along `axis`."""
    has_tissue_before = np.logical_or.accumulate(tissue, axis)
    has_tissue_after = np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    return has_tissue_before & has_tissue_after
