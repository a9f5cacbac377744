"""Slices of a signed error, overlaid on an image: blue for an underestimate and red for an overestimate."""

import numpy as np
from PIL import Image

from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume
from boneatlas.reports.slices import PLANES, SliceImage, compute_intensity_window, extract_slice_grid

LONGEST_SIDE_PIXELS = 380
NEGATIVE_COLOUR, POSITIVE_COLOUR = (0, 90, 255), (255, 40, 0)


def render_bias_slices(error: Volume, limit: float, image: Volume, focus: Volume) -> list[SliceImage]:
    """Render `error` over `image` in the sagittal, coronal and axial plane.

    Each slice is the one with the most voxels of the mask `focus`. The colour saturates where the absolute
    error reaches `limit`.
    """
    error = reorient_to_canonical(error)
    window = compute_intensity_window(image, error.grid)
    focus_mask = resample(focus, error.grid).array
    slices = []
    for plane in PLANES:
        counts = focus_mask.sum(axis=tuple({0, 1, 2} - {plane.axis}))
        grid = extract_slice_grid(
            error.grid, plane, int(counts.argmax()) if counts.any() else len(counts) // 2
        )
        pixel_mm = np.delete(grid.spacing * grid.shape, plane.axis).max() / LONGEST_SIDE_PIXELS
        grid = grid.with_spacing(np.where(np.arange(3) == plane.axis, grid.spacing, pixel_mm))
        intensities = plane.orient_slice(resample(image, grid, fill=window.fill_value).array)
        grey = np.interp(intensities, (window.black, window.white), (0, 255))[..., None]
        fraction = np.clip(plane.orient_slice(resample(error, grid, fill=None).array) / limit, -1, 1)[
            ..., None
        ]
        colours = grey + np.abs(fraction) * (np.where(fraction < 0, NEGATIVE_COLOUR, POSITIVE_COLOUR) - grey)
        pixels = Image.fromarray(colours.astype(np.uint8))
        left, right, top, _ = tuple(plane.sides)
        slices.append(SliceImage(pixels, *pixels.size, f"{plane.name}: {left} to {right}, {top} at the top"))
    return slices
