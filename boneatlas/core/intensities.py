"""Checks that voxel values suit their modality, and replacement of the padding outside the field of view."""

import numpy as np

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.errors import InputError
from boneatlas.core.arrays import FloatArray, Mask, Spacing, Voxels

# Air, by the definition of the Hounsfield scale.
AIR_HU = -1000
# The lowest value of a 12-bit CT. Noise in air reaches it, and anything lower is padding.
MIN_HU = -1024
# The top of the standard CT scale. Only metal exceeds it.
MAX_12_BIT_HU = 3071
PADDING_BELOW_HU = -1500
# Scanners store a CT as unsigned integers by adding one of these.
CT_STORAGE_OFFSETS = (1000, 1024)
SAMPLE_VOXELS = 200_000
MAX_WIDTH_WITHOUT_FAT_MM = 100
# Below this value, a CT voxel is air and not lung.
MAX_AIR_HU = -900
# An MR's minimum is padding only if at least this fraction of the voxels has it.
MIN_PADDING_FRACTION = 0.001
# Interpolation leaves negative values in a magnitude image, down to about this fraction of its range.
MAX_UNDERSHOOT_FRACTION = 0.02


def clean_mr(array: Voxels, name: str) -> Voxels:
    """Return the MR with background in place of NaN and padding. Raise `InputError` if it is a CT."""
    array = replace_non_finite(array, None, name)
    values = _sample_values(array)
    # Air in a CT is a plateau below the tissue too, but fat and partial volumes are negative there.
    is_padded_magnitude = array.min() < 0 and _is_padded_magnitude(array)
    if not is_padded_magnitude and _is_unambiguous_ct(values):
        raise InputError(
            f"{name} looks like a CT: its values are Hounsfield units. Give an MR here, "
            "and check that MR and CT are not swapped."
        )
    if any(_has_ct_peaks(values - offset) for offset in CT_STORAGE_OFFSETS):
        raise InputError(
            f"{name} looks like a CT: its values are Hounsfield units plus about 1000. Give an MR here, "
            "and check that MR and CT are not swapped."
        )
    return _raise_padding_to_background(array) if array.min() < 0 else array


def clean_ct(array: Voxels, spacing: Spacing, name: str) -> Voxels:
    """Return the CT with air in place of NaN and padding. Raise `InputError` if it is not in HU."""
    array = replace_non_finite(array, PADDING_BELOW_HU, name)
    values = _sample_values(array)
    if not _may_be_ct(values, width_mm=float(np.median(spacing * array.shape))):
        low, high = np.percentile(values, [0.1, 99.9])
        raise InputError(
            f"{name} is not a CT in Hounsfield units: its values run from {low:.4g} to {high:.4g}, where "
            "air would be -1000 and fat -100. Export it in HU, and check that MR and CT are not swapped."
        )
    array = _replace_dense_padding(array)
    return np.maximum(array, MIN_HU) if array.min() < MIN_HU else array


def replace_non_finite(array: Voxels, fill: float | None, name: str) -> Voxels:
    """Replace NaN and infinity by `fill`, or if that is None by the minimum. Reject a constant image."""
    low, high = array.min(), array.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        is_finite = np.isfinite(array)
        low, high = array.min(where=is_finite, initial=np.inf), array.max(where=is_finite, initial=-np.inf)
        array = np.where(is_finite, array, low if fill is None else fill)
    if low >= high:
        raise InputError(f"{name} is blank: all its voxels have one value. Export the scan again.")
    return array


def select_border_components(mask: Mask) -> Mask:
    """Return the parts of `mask` that are connected, within their slice, to the border of that slice."""
    from scipy import ndimage

    selected = np.zeros_like(mask)
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        components, _ = ndimage.label(mask[index])
        border_labels = np.union1d(components[[0, -1]], components[:, [0, -1]])
        selected[index] = mask[index] & np.isin(components, border_labels)
    return selected


def has_noise(array: Voxels, low: float, high: float) -> bool:
    """Return whether most neighbours between `low` and `high` differ, as in a scan but not in a drawing."""
    first, second = subsample_voxels(array[..., :-1]), subsample_voxels(array[..., 1:])
    in_range = (low < first) & (first < high) & (low < second) & (second < high)
    return bool(np.count_nonzero(in_range & (first != second)) > 0.5 * np.count_nonzero(in_range))


def subsample_voxels(array: Voxels) -> Voxels:
    """Return a view of about `SAMPLE_VOXELS` evenly spaced voxels."""
    step = max(round((array.size / SAMPLE_VOXELS) ** (1 / 3)), 1)
    return array[::step, ::step, ::step]


def get_corner_values(array: Voxels) -> Voxels:
    """Return the values of the eight corner voxels."""
    return array[np.ix_([0, -1], [0, -1], [0, -1])].ravel()


def _replace_dense_padding(ct: Voxels) -> Voxels:
    """Replace by air a constant that fills the corners of `ct`, and that would count as tissue or metal.

    Conversion from DICOM loses Pixel Padding Value, and resampling usually pads with 0 HU. A constant that is
    the minimum is not padding but the limit of a clipped CT.
    """
    values, counts = np.unique(get_corner_values(ct), return_counts=True)
    value = values[counts.argmax()]
    if counts.max() < 4 or value <= max(MAX_AIR_HU, ct.min()):
        return ct
    padding = select_border_components(ct == value)
    if np.count_nonzero(padding) < MIN_PADDING_FRACTION * ct.size:
        return ct
    cleaned = np.where(padding, np.int16(MIN_HU), ct)
    return cleaned if value >= MAX_12_BIT_HU or _has_scanned_soft_tissue(cleaned) else ct


def _has_scanned_soft_tissue(ct: Voxels) -> bool:
    """Return whether the body in `ct` has noise and is mostly soft tissue.

    Without its constant soft tissue, a pseudo-CT has noise too, but only in its bone.
    """
    samples = subsample_voxels(ct)
    is_mostly_soft = 2 * np.count_nonzero(samples > BONE_THRESHOLD_HU) < np.count_nonzero(
        samples > MAX_AIR_HU
    )
    return bool(is_mostly_soft) and has_noise(ct, MAX_AIR_HU, np.inf)


def _is_padded_magnitude(array: Voxels) -> bool:
    """Return whether `array` is a scan whose only negative value is its minimum."""
    samples, minimum = subsample_voxels(array), array.min()
    return not ((minimum < samples) & (samples < 0)).any() and has_noise(array, minimum, np.inf)


def _raise_padding_to_background(mr: Voxels) -> Voxels:
    """Clip negative padding to the background, so that it does not determine the range of the intensities."""
    samples, minimum = subsample_voxels(mr), float(mr.min())
    scanned = samples[samples > minimum]
    if not 0 < scanned.size <= (1 - MIN_PADDING_FRACTION) * samples.size:
        return mr
    # The lower percentile is above the voxels in which interpolation has mixed padding with the scan.
    low, high = np.percentile(scanned, [5, 99.9])
    if low >= -MAX_UNDERSHOOT_FRACTION * high:
        return np.maximum(mr, 0) if minimum < -MAX_UNDERSHOOT_FRACTION * high else mr
    # The intensities have been shifted, as by a z-score. A masked background lies just below the tissue.
    return np.maximum(mr, mr.dtype.type(low)) if low - minimum > high - low else mr


def _sample_values(array: Voxels) -> FloatArray:
    """Return about `SAMPLE_VOXELS` evenly spaced values, without the padding."""
    values = subsample_voxels(array).astype(np.float64).ravel()
    inside = values[values > PADDING_BELOW_HU]
    return inside if inside.size else values


def _compute_fraction(values: FloatArray, low: float, high: float) -> float:
    return np.count_nonzero((low <= values) & (values < high)) / values.size


def _may_be_ct(values: FloatArray, width_mm: float) -> bool:
    air_and_fat_fraction = _compute_fraction(values, PADDING_BELOW_HU, -50)
    if air_and_fat_fraction > 0.02:
        return True
    if air_and_fat_fraction == 0 and width_mm > MAX_WIDTH_WITHOUT_FAT_MM:
        return False
    # A tight crop of muscle and bone, unless it is a CT stored as HU + 1024: air at 24, soft tissue at 1050.
    is_offset = _compute_fraction(values, 900, 1130) > max(
        2 * _compute_fraction(values, 1130, 3100), 0.3 * _compute_fraction(values, 150, 900)
    )
    return (
        _compute_fraction(values, 20, 80) > 0.2
        and _compute_fraction(values, 400, 3100) > 0.02
        and not is_offset
    )


def _has_ct_peaks(values: FloatArray) -> bool:
    """Return whether `values` has the narrow peak of muscle, with fat below it and a gap before bone.

    Some scale gives any MR a peak at the same value, so this test is stricter than `_is_unambiguous_ct`.
    """
    tissue_fraction = _compute_fraction(values, -500, np.inf)
    return (
        _compute_fraction(values, 0, 90) > 0.35 * tissue_fraction
        and _compute_fraction(values, -140, -50) > 0.04 * tissue_fraction
        and _compute_fraction(values, 100, 200) < 0.05 * tissue_fraction
        and _compute_fraction(values, 400, 3100) > 0.01 * tissue_fraction
        and _is_unambiguous_ct(values)
    )


def _is_unambiguous_ct(values: FloatArray) -> bool:
    """Only a CT has most of its tissue in a narrow band around 0, with air or fat below and bone above."""
    soft = _compute_fraction(values, -150, 150)
    if (
        soft < 0.5 * _compute_fraction(values, -500, np.inf)
        or _compute_fraction(values, -600, -250) > 0.25 * soft
    ):
        return False
    if _compute_fraction(values, -1100, -900) > 0.01:
        return soft > 0
    has_fat_and_muscle = (
        _compute_fraction(values, -130, -60) > 0.02 and _compute_fraction(values, 20, 80) > 0.15
    )
    return has_fat_and_muscle and _compute_fraction(values, 500, 3100) > 0.01 and bool(np.median(values) > 0)
