"""Carney's bilinear conversion from Hounsfield units to linear attenuation coefficients at 511 keV.

The reference is Carney et al., Medical Physics 2006, doi 10.1118/1.2174132.
"""

from dataclasses import replace

import numpy as np

from boneatlas.common.options.pet import CARNEY_BONE_SEGMENTS, KVP_VALUES, CarneyBoneSegment, check_kvp
from boneatlas.core.arrays import FloatArray, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import MAX_12_BIT_HU
from boneatlas.core.volume import Volume
from boneatlas.pet.resolution import blur_to_resolution

# Below the break point, the attenuation in 1/cm is `SOFT_TISSUE_SLOPE * (HU + 1000)` at every tube voltage.
SOFT_TISSUE_SLOPE = 9.6e-5
# A metal's CT number is mostly photoelectric absorption, which hardly exists at 511 keV, so the line for bone
# overestimates it. Above the standard CT scale, the curve passes through titanium and ends at steel. The CT
# numbers are typical of an extended scale, and the coefficients in 1/cm follow from NIST's tables.
METAL_HU = (8000, 16000)
METAL_MU_PER_CM = (0.365, 0.66)


def convert_hu_to_mu(hu: Voxels, kvp: int) -> FloatArray:
    """Return the attenuation in 1/cm, as float32, for CT numbers measured at the tube voltage `kvp`."""
    bone_segment = _compute_bone_segment(kvp)
    mu = np.add(hu, 1000, dtype=np.float32)
    is_above_break = hu > bone_segment.break_hu
    bone_mu = mu[is_above_break] * bone_segment.slope + bone_segment.intercept
    is_metal = hu[is_above_break] > MAX_12_BIT_HU
    bone_mu[is_metal] = np.interp(hu[is_above_break][is_metal], *_compute_dense_knots(bone_segment))
    mu *= SOFT_TISSUE_SLOPE
    mu[is_above_break] = bone_mu
    return np.maximum(mu, 0, out=mu)


def convert_hu_between_kvps(hu: Voxels, source_kvp: int, target_kvp: int) -> Voxels:
    """Return the CT numbers at `target_kvp` that have the attenuation of `hu` at `source_kvp`."""
    if source_kvp == target_kvp:
        return hu
    is_above_break = hu > _compute_bone_segment(source_kvp).break_hu
    mu = convert_hu_to_mu(hu[is_above_break], source_kvp)
    knot_hu, knot_mu = _compute_dense_knots(_compute_bone_segment(target_kvp))
    converted = hu.astype(np.float32)
    # The curve is concave at the break point, so its inverse is the larger of the two lines' inverses.
    soft_tissue_hu = mu / SOFT_TISSUE_SLOPE - 1000
    converted[is_above_break] = np.maximum(np.interp(mu, knot_mu, knot_hu), soft_tissue_hu)
    return converted


def convert_ct_between_kvps(ct: Volume, source_kvp: int, target_kvp: int) -> Volume:
    """Return `ct`, which was acquired at `source_kvp`, as it would be at `target_kvp`."""
    array = convert_hu_between_kvps(ct.array, source_kvp, target_kvp)
    return Volume(array, ct.grid, metadata=replace(ct.metadata, kvp=target_kvp))


def compute_mu_map(ct: Volume, grid: Grid, kvp: int, fwhm_mm: float | None = None) -> Volume:
    """Return the attenuation map of `ct` on `grid`, blurred as by `blur_to_resolution`.

    The conversion is not linear, so it comes before the smoothing.
    """
    return blur_to_resolution(ct.with_array(convert_hu_to_mu(ct.array, kvp)), grid, fwhm_mm)


def describe_conversion(kvp: int) -> str:
    """Return the conversion's name. Outputs state it, because other curves differ by up to 12 % in bone."""
    if kvp in KVP_VALUES:
        return f"Carney 2006, {kvp} kVp"
    method = "interpolated" if KVP_VALUES[0] < kvp < KVP_VALUES[-1] else "extrapolated"
    return f"Carney 2006, {method} to {kvp} kVp"


def describe_mu_map(kvp: int) -> str:
    """Return the text that states the unit and the conversion in the header of an attenuation map."""
    return f"Attenuation at 511 keV in 1/cm ({describe_conversion(kvp)})"


def _compute_bone_segment(kvp: int) -> CarneyBoneSegment:
    """Return Carney's segment for `kvp`, or one that is linear in the voltage between the nearest two."""
    check_kvp(kvp)
    if kvp in CARNEY_BONE_SEGMENTS:
        return CARNEY_BONE_SEGMENTS[kvp]
    upper_index = int(np.clip(np.searchsorted(KVP_VALUES, kvp), 1, len(KVP_VALUES) - 1))
    lower_kvp, upper_kvp = KVP_VALUES[upper_index - 1 : upper_index + 1]
    lower, upper = np.array([CARNEY_BONE_SEGMENTS[lower_kvp], CARNEY_BONE_SEGMENTS[upper_kvp]])
    slope, intercept, _ = (lower + (upper - lower) * (kvp - lower_kvp) / (upper_kvp - lower_kvp)).tolist()
    return CarneyBoneSegment(slope, intercept, round(intercept / (SOFT_TISSUE_SLOPE - slope) - 1000))


def _compute_dense_knots(bone_segment: CarneyBoneSegment) -> tuple[list[int], list[float]]:
    """Return the CT numbers and the coefficients between which the curve is linear in bone and metal."""
    bone_hu = [0, MAX_12_BIT_HU]
    bone_mu = [bone_segment.slope * (hu + 1000) + bone_segment.intercept for hu in bone_hu]
    return [*bone_hu, *METAL_HU], [*bone_mu, *METAL_MU_PER_CM]
