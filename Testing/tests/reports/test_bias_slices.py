import numpy as np

from boneatlas.core.volume import Volume
from boneatlas.reports.bias_slices import NEGATIVE_COLOUR, POSITIVE_COLOUR, render_bias_slices
from support.shapes import GRID, create_ball


def test_render_bias_slices_shows_superior_overestimate_in_red_at_top():
    error = Volume(np.where(GRID.points()[..., 2] > GRID.centre[2], 30.0, -30.0), GRID)
    sagittal, coronal, _ = render_bias_slices(
        error, 20, Volume(np.ones(GRID.shape), GRID), Volume(create_ball(), GRID)
    )
    for slice_image in (sagittal, coronal):
        pixels = np.array(slice_image.pixels)
        assert (pixels[0] == POSITIVE_COLOUR).all()
        assert (pixels[-1] == NEGATIVE_COLOUR).all()
