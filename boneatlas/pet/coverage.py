"""The checks that an image or an attenuation map covers the activity in a PET."""

from dataclasses import dataclass

import numpy as np

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Mask, Spacing
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.field_of_view import resample_fov_mask
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume

# The fractions of the activity below which the coverage is an error and a warning.
COVERAGE_ERROR_THRESHOLD = 0.01
COVERAGE_WARNING_THRESHOLD = 0.98
# The number of sides of the polygon that approximates a convex hull.
HULL_SIDE_COUNT = 32


@dataclass(frozen=True)
class MapCoverageConfig:
    """The parameters of the comparison of the body in a PET with the body in its attenuation map.

    Attributes:
        min_tissue_mu_per_cm: The attenuation above which a voxel is tissue. Lung is above it.
        min_uptake_fraction: The uptake above which a voxel is in the body, as a fraction of the median
            uptake in the map's tissue. Scatter and noise in air are below it.
        margin_mm: The distance from tissue within which blur and motion explain activity.
        max_missing_fraction: The largest fraction of the PET's body that the map may lack.
    """

    min_tissue_mu_per_cm: float = 0.01
    min_uptake_fraction: float = 0.5
    margin_mm: float = 10.0
    max_missing_fraction: float = 0.05


DEFAULT_MAP_COVERAGE = MapCoverageConfig()


def check_pet_coverage(pet: Volume, grid: Grid, image_name: str) -> list[Diagnostic]:
    """Report activity outside `grid`, the grid of `image_name`. Raise `InputError` if almost all is."""
    in_fov = resample_fov_mask(grid, pet.grid).array
    # A PET without activity can still serve as the template of a grid.
    covered_fraction = (
        pet.array.sum(where=in_fov) / pet.array.sum() if pet.array.any() else float(in_fov.any())
    )
    if covered_fraction < COVERAGE_ERROR_THRESHOLD:
        raise InputError(
            f"The PET lies outside {image_name}. Register them, or check that they show the same patient."
        )
    if covered_fraction < COVERAGE_WARNING_THRESHOLD:
        message = (
            f"{1 - covered_fraction:.0%} of the PET's activity lies outside {image_name}, "
            "where its attenuation is unknown."
        )
        return [Diagnostic(DiagnosticCode.ACTIVITY_OUTSIDE_FOV, message)]
    return []


def measure_missing_body(pet: Volume, mu_map: Volume, config: MapCoverageConfig) -> float:
    """Return the fraction of the body in `pet` at which `mu_map`, on the same grid, is empty.

    It is the larger of the fractions by activity and by volume, as a hot brain would outweigh missing arms.
    Air inside the convex hull of an axial plane's tissue does not count. Truncation removes nothing there,
    and a PET without attenuation correction shows activity there, as between the legs.
    """
    pet, mu_map = reorient_to_canonical(pet), reorient_to_canonical(mu_map)
    tissue = mu_map.array > config.min_tissue_mu_per_cm
    uptake = pet.array[tissue & (pet.array > 0)]
    body = pet.array > (config.min_uptake_fraction * np.median(uptake) if uptake.size else 0)
    is_empty = compute_distance_map(tissue, pet.grid.spacing) > config.margin_mm
    missing = _select_outside_hull(is_empty & body, tissue, pet.grid.spacing, config.margin_mm)[body]
    return float(max(missing.mean(), np.average(missing, weights=pet.array[body])))


def _select_outside_hull(mask: Mask, tissue: Mask, spacing: Spacing, margin_mm: float) -> Mask:
    """Return the voxels of `mask` more than `margin_mm` outside the hull of their plane's `tissue`."""
    angles = np.linspace(0, 2 * np.pi, HULL_SIDE_COUNT, endpoint=False)
    normals = np.array([np.cos(angles), np.sin(angles)]) * spacing[1:, np.newaxis]
    selected = mask.copy()
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        limits_mm = (np.argwhere(tissue[index]) @ normals).max(axis=0, initial=-np.inf) + margin_mm
        selected[index][mask[index]] = (np.argwhere(mask[index]) @ normals > limits_mm).any(axis=1)
    return selected


def check_map_coverage(
    pet: Volume, mu_map: Volume, image_name: str, config: MapCoverageConfig = DEFAULT_MAP_COVERAGE
) -> None:
    """Raise `InputError` if `mu_map`, which was made from `image_name`, lacks part of the body in `pet`.

    A PET that has one value throughout only defines a grid, and passes.
    """
    if pet.array.min() == pet.array.max():
        return
    missing_fraction = measure_missing_body(pet, resample(mu_map, pet.grid), config)
    if missing_fraction > config.max_missing_fraction:
        raise InputError(
            f"The PET has activity where the attenuation map is empty: {missing_fraction:.0%} of its body is "
            f"missing from {image_name}, which is truncated, padded or not aligned with it. Use an image "
            "that covers the body, align the two, or crop the PET to the planes that the image covers."
        )
