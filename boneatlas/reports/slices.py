"""Slices through an image with the outlines of its labels, in radiological orientation."""

import base64
import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from boneatlas.common.anatomy import format_placeholder_name, get_colour
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import IntArray, Mask, Points, Voxels
from boneatlas.core.boxes import compute_bounds, find_bounding_box, fit_grid_to_points
from boneatlas.core.grid import Grid
from boneatlas.core.indexing import compute_voxel_positions
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume

# The fraction of the labelled voxels that lies before each slice.
SLICE_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MARGIN_MM = 35
# Sizes in CSS pixels. Five portrait images or three landscape images fill a row of the page.
PORTRAIT_WIDTH, LANDSCAPE_WIDTH, MAX_HEIGHT = 235, 400, 640
MIN_PORTRAIT_ASPECT_RATIO = 1.25
DEVICE_PIXEL_RATIO = 1.5
OUTLINE_WIDTH_PIXELS = 2
CT_WINDOW_HU = (-450.0, 1050.0)
WINDOW_PERCENTILES = (0.5, 99.7)
# The slice positions and the intensity window are estimated from about this many voxels.
SAMPLE_COUNT = 50_000


class Plane(NamedTuple):
    """An anatomical plane.

    Attributes:
        name: The plane's name.
        axis: The array axis that is normal to the plane, in a grid with canonical orientation.
        sides: The letters of the anatomical directions at the left, right, top and bottom of the image.
    """

    name: str
    axis: int
    sides: str

    def orient_slice(self, array: Voxels) -> np.ndarray:
        """Return a slice of thickness 1 as a two-dimensional array whose first row is the image's top."""
        return array.squeeze(self.axis)[:: 1 if self.axis == 0 else -1]


PLANES = (Plane("Sagittal", 2, "APSI"), Plane("Coronal", 1, "RLSI"), Plane("Axial", 0, "RLAP"))


class IntensityWindow(NamedTuple):
    """The intensities that are shown as black and as white, and the one used outside the image."""

    black: float
    white: float
    fill_value: float


@dataclass(frozen=True)
class SliceImage:
    """A rendered slice.

    Attributes:
        pixels: The RGB image.
        width: The width on the page, in CSS pixels.
        height: The height on the page, in CSS pixels.
        position: The caption, which says where the slice lies.
    """

    pixels: Image.Image
    width: int
    height: int
    position: str

    @property
    def data_uri(self) -> str:
        """The image as a JPEG data URI."""
        encoded = io.BytesIO()
        self.pixels.save(encoded, "JPEG", quality=88, subsampling=0)
        return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode("ascii")


def get_label_colour(labels: LabelMap, value: int) -> tuple[int, ...]:
    """Return the 8-bit RGB colour of the label `value`."""
    name = labels.names.get(value, format_placeholder_name(value))
    return tuple(round(255 * channel) for channel in get_colour(name))


def render_outline_slices(image: Volume, labels: LabelMap) -> dict[Plane, list[SliceImage]]:
    """Render slices through the labelled voxels or, if there are none, through the whole image."""
    image = image.with_array(np.ascontiguousarray(image.array))
    labels = labels.with_array(np.ascontiguousarray(labels.array))
    view = _remove_shear(image.grid.upright())
    is_labelled = labels.array > 0
    box = find_bounding_box(is_labelled)
    if box:
        view = _crop_around_points(view, labels.grid.cropped(box).corners, MARGIN_MM)
        voxels = np.flatnonzero(is_labelled)
        samples = voxels[:: len(voxels) // SAMPLE_COUNT + 1]
        indices = view.to_index(compute_voxel_positions(labels.grid, samples))
        positions = np.quantile(indices, SLICE_QUANTILES, axis=0, method="nearest")
    else:
        positions = np.outer(SLICE_QUANTILES, view.shape) - 0.5
    positions = np.clip(np.rint(positions), 0, np.array(view.shape) - 1).astype(int)
    window = compute_intensity_window(image, view)
    return {
        plane: [
            _render_slice(image, labels, extract_slice_grid(view, plane, index), plane, window)
            for index in np.unique(positions[:, plane.axis])
        ]
        for plane in PLANES
    }


def compute_intensity_window(image: Volume, view: Grid) -> IntensityWindow:
    """Return a bone window for a CT, and otherwise nearly the whole range of `image` inside `view`."""
    sample_spacing_mm = np.cbrt(view.volume_mm3 / SAMPLE_COUNT)
    minimum = np.fmin.reduce(image.array, axis=None)
    sample_grid = view.with_spacing(np.maximum(view.spacing, sample_spacing_mm))
    values = resample(image, sample_grid, fill=minimum, nearest=True).array
    low, high = map(float, np.percentile(np.nan_to_num(values.astype(float)), WINDOW_PERCENTILES))
    # Only a CT has fat or air well below 0, together with soft tissue just above 0.
    is_ct = low < -50 and high > 100 and np.mean((values > 0) & (values < 100)) > 0.04
    if is_ct:
        return IntensityWindow(*CT_WINDOW_HU, minimum)
    return IntensityWindow(low, high if high > low else low + 1, minimum)


def extract_slice_grid(grid: Grid, plane: Plane, index: int) -> Grid:
    """Return the slice `index` of `grid`, which has canonical orientation, as a grid of thickness 1."""
    return grid.cropped(
        tuple(slice(index, index + 1) if axis == plane.axis else slice(None) for axis in range(3))
    )


def _remove_shear(grid: Grid) -> Grid:
    """Return a grid with the same axial planes and orthogonal axes, so that a tilted CT is not distorted."""
    directions, lengths = np.linalg.qr(grid.index_to_world[:3, 2::-1])
    axes = (directions * np.diag(lengths))[:, ::-1]
    orthogonal_grid = Grid(grid.shape, create_affine_matrix(axes, grid.index_to_world[:3, 3]))
    return fit_grid_to_points(orthogonal_grid, grid.corners)


def _crop_around_points(grid: Grid, points: Points, margin_mm: float) -> Grid:
    """Crop `grid` to the bounding box of `points`, enlarged by `margin_mm`."""
    (lower, upper), margin = compute_bounds(grid.to_index(points)), margin_mm / grid.spacing
    bounds = np.array([lower - margin, upper + margin])
    return fit_grid_to_points(grid, grid.to_world(np.clip(bounds, 0, np.array(grid.shape) - 1)))


def _render_slice(
    image: Volume, labels: LabelMap, grid: Grid, plane: Plane, window: IntensityWindow
) -> SliceImage:
    label_slice = plane.orient_slice(resample(labels, grid).array)
    intensities = plane.orient_slice(resample(image, grid, fill=window.fill_value, nearest=True).array)
    brightness = np.nan_to_num(np.interp(intensities, (window.black, window.white), (0, 1)))

    height_mm, width_mm = np.delete(grid.spacing * grid.shape, plane.axis)
    max_width = PORTRAIT_WIDTH if height_mm > MIN_PORTRAIT_ASPECT_RATIO * width_mm else LANDSCAPE_WIDTH
    scale = min(max_width / width_mm, MAX_HEIGHT / height_mm)
    width, height = (max(round(length * scale), 1) for length in (width_mm, height_mm))
    size = (round(width * DEVICE_PIXEL_RATIO), round(height * DEVICE_PIXEL_RATIO))
    grey = Image.fromarray((255 * brightness).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    pixels = np.array(grey.convert("RGB"))

    rows, columns = (
        ((np.arange(new_length) + 0.5) * old_length / new_length).astype(int)
        for new_length, old_length in zip(size[::-1], label_slice.shape, strict=True)
    )
    resized_labels = label_slice[rows][:, columns]
    is_outline = _find_inner_boundaries(resized_labels)
    values, value_indices = np.unique(resized_labels[is_outline], return_inverse=True)
    palette = np.reshape([get_label_colour(labels, int(value)) for value in values], (-1, 3))
    pixels[is_outline] = palette[value_indices]

    coordinate_mm = grid.centre[2 - plane.axis]
    direction = ("IS", "AP", "RL")[plane.axis][int(coordinate_mm >= 0)]
    return SliceImage(Image.fromarray(pixels), width, height, f"{direction} {abs(coordinate_mm):.0f} mm")


def _find_inner_boundaries(labels: IntArray) -> Mask:
    """Return the labelled pixels that have another label one outline width away, along a row or a column."""
    width = OUTLINE_WIDTH_PIXELS
    padded = np.pad(labels, width)
    middle, before, after = slice(width, -width), slice(-2 * width), slice(2 * width, None)
    shifted = (padded[before, middle], padded[after, middle], padded[middle, before], padded[middle, after])
    return np.any([labels != neighbours for neighbours in shifted], axis=0) & (labels > 0)
