"""Replacement of the pixels that Pixel Padding Value marks as outside the scan (DICOM PS3.3 C.7.5.1.1.2)."""

import numpy as np
import pydicom

from boneatlas.core.arrays import FloatArray
from boneatlas.core.intensities import AIR_HU, MAX_12_BIT_HU, MIN_HU, select_border_components

type PaddingRange = tuple[float, float]
"""The lowest and the highest value of padding, after rescaling."""


def get_padding_range(header: pydicom.Dataset) -> PaddingRange | None:
    """Return the range of the padding that `header` declares, or None."""
    value, limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return None
    # Some writers give these elements a value representation with the opposite sign to the pixels'.
    stored_type = np.int16 if header.get("PixelRepresentation") else np.uint16
    stored = np.array([value, limit if isinstance(limit, int) else value]).astype(stored_type)
    slope, intercept = float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)
    # Half a step on each side allows for the rounding of rescaled pixels.
    low, high = sorted(stored * slope + intercept)
    return float(low - abs(slope) / 2), float(high + abs(slope) / 2)


def replace_padding(pixels: FloatArray, padding_range: PaddingRange | None, modality: str) -> FloatArray:
    """Return the slice `pixels` with air in place of padding: `MIN_HU` in a CT, and otherwise 0."""
    if padding_range is None:
        return pixels
    low, high = padding_range
    if modality == "CT" and high < AIR_HU + 1:
        return pixels
    padding = (low < pixels) & (pixels < high)
    if modality == "CT" and low < MAX_12_BIT_HU:
        # Tissue can have the same value, although the standard forbids it.
        padding = select_border_components(padding[np.newaxis])[0]
    return np.where(padding, np.float32(MIN_HU if modality == "CT" else 0), pixels)
