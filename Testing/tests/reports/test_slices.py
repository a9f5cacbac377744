import numpy as np
import pytest
from hypothesis import given

from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io.images import read_ct, read_mr
from boneatlas.phantom import make_subject
from boneatlas.reports.slices import (
    CT_WINDOW_HU,
    PLANES,
    compute_intensity_window,
    get_label_colour,
    render_outline_slices,
)
from support.volumes import create_noise, generate_grids

GRID = Grid.axial((20, 40, 50), (3, 1.5, 1.2), (-30, -30, -30))
SAGITTAL, CORONAL, AXIAL = PLANES


def create_labelled_ball(grid, centre=(14, -12, 12), radius=9):
    inside = np.linalg.norm(grid.points() - centre, axis=-1) < radius
    labels = LabelMap(inside.astype(np.uint32) * 70_000, grid, {70_000: "L2"})
    return Volume(inside * 100.0, grid), labels


def measure_outline(slice_image, labels):
    """Return the centroid of the outline, in fractions of the width and height, and its aspect ratio."""
    rows, columns = np.nonzero(
        (np.array(slice_image.pixels) == get_label_colour(labels, 70_000)).all(axis=-1)
    )
    width, height = slice_image.pixels.size
    return columns.mean() / width, rows.mean() / height, np.ptp(rows) / np.ptp(columns)


def test_render_outline_slices_preserves_aspect_and_labels_sides():
    image, labels = create_labelled_ball(GRID)
    for plane, slices in render_outline_slices(image, labels).items():
        x, y, aspect = measure_outline(slices[len(slices) // 2], labels)
        nearest = {plane.sides[int(x > 0.5)], plane.sides[2 + int(y > 0.5)]}
        assert nearest < set("LAS")
        assert aspect == pytest.approx(1, abs=0.2)
        assert all(slice_image.position[0] in "LAS" for slice_image in slices)
    assert (SAGITTAL.sides, CORONAL.sides, AXIAL.sides) == ("APSI", "RLSI", "RLAP")


def test_render_outline_slices_is_independent_of_axis_order():
    image, labels = create_labelled_ball(GRID)
    permutation = np.array([[0, 0, -1, 19], [1, 0, 0, 0], [0, -1, 0, 49], [0, 0, 0, 1]])
    other = Grid((40, 50, 20), GRID.index_to_world @ permutation)
    first, second = (
        render_outline_slices(image, labels),
        render_outline_slices(resample(image, other), resample(labels, other)),
    )
    for plane in PLANES:
        middle = [slices[plane][len(slices[plane]) // 2] for slices in (first, second)]
        assert middle[0].data_uri == middle[1].data_uri


def test_render_outline_slices_corrects_gantry_tilt():
    matrix = Grid.axial((60, 90, 60), (1, 1, 1), (-30, -60, -30)).index_to_world
    matrix[1, 0] = 0.6
    image, labels = create_labelled_ball(Grid((60, 90, 60), matrix), (0, 0, 0), 18)
    pixels = np.array(render_outline_slices(image, labels)[SAGITTAL][2].pixels)
    assert (
        abs(np.corrcoef(np.nonzero((pixels == get_label_colour(labels, 70_000)).all(axis=-1)))[0, 1]) < 0.05
    )


@given(generate_grids(shear=False, min_length=1))
def test_render_outline_slices_outlines_single_voxel(grid):
    labels = LabelMap(np.zeros(grid.shape, np.uint8), grid, {1: "bone"})
    labels.array[0, -1, 0] = 1
    for slices in render_outline_slices(create_noise(grid), labels).values():
        assert [
            (np.array(entry.pixels) == get_label_colour(labels, 1)).all(axis=-1).any() for entry in slices
        ] == [True]


def test_compute_intensity_window_distinguishes_ct_from_mr():
    subject = make_subject(0, spacing_mm=6)
    assert compute_intensity_window(subject.ct, subject.ct.grid)[:2] == CT_WINDOW_HU
    rescaled = subject.mr.with_array(subject.mr.array * 1e-6 - 3e-4)
    black, white, _ = compute_intensity_window(rescaled, rescaled.grid)
    assert 0.98 < np.mean((rescaled.array >= black) & (rescaled.array <= white)) < 1


def test_compute_intensity_window_distinguishes_real_ct_from_mr(real_data):
    case = real_data / "thigh_mr_ct" / "STS_001"
    ct, mr = read_ct(case / "ct.nii.gz"), read_mr(case / "mr.nii.gz")
    assert (
        compute_intensity_window(ct, ct.grid)[:2] == CT_WINDOW_HU != compute_intensity_window(mr, mr.grid)[:2]
    )
