import numpy as np
import pytest

from boneatlas.articulated.model.field_of_view import FieldOfView, find_constant_padding
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume

GRID = Grid.axial((30, 30, 30), (2, 2, 2))


def create_padded_image(dark_value):
    """Return tissue with 6 slices of padding, an enclosed constant cavity and a layer of noisy air."""
    array = np.full(GRID.shape, 50.0)
    array[:, :, 26:] = dark_value + np.random.default_rng(0).random((30, 30, 4))
    array[:6] = array[20:25, 10:15, 10:15] = dark_value
    return Volume(array, GRID)


@pytest.mark.parametrize(("modality", "dark_value"), [("ct", -1000), ("ct", -3024), ("mr", 0), ("mr", -7)])
def test_find_constant_padding_excludes_cavities_and_noisy_air(modality, dark_value):
    is_padding = find_constant_padding(create_padded_image(dark_value), modality)
    assert is_padding[:6].all()
    assert not is_padding[6:].any()


def test_contains_excludes_padding_and_points_beyond_the_grid():
    points = GRID.to_world(np.array([[2, 15, 15], [15, 15, 15], [35, 15, 15]]))
    assert FieldOfView(create_padded_image(0), "mr").contains(points).tolist() == [False, True, False]


def test_find_cut_values_returns_the_labels_at_padding_or_at_the_border():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[6:10, 4:14, 4:14], labels[12:16, 4:14, 4:14], labels[27:, 4:14, 4:14] = 1, 2, 3
    field_of_view = FieldOfView(create_padded_image(-1000), "ct")
    assert field_of_view.find_cut_values(Volume(labels, GRID)).tolist() == [1, 3]
