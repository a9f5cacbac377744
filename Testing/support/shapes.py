"""Small label maps and aligned atlases for the tests of fusion and of the measures."""

from functools import partial

import numpy as np

from boneatlas.core.grid import Grid
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas

GRID = Grid.axial((10, 22, 45), (2.9, 1.3, 0.9))


def create_ball(offset_mm=(0, 0, 0), radius_mm=8.0, grid=GRID):
    """Return the mask of a ball whose centre is `offset_mm` from the centre of `grid`."""
    return np.linalg.norm(grid.points() - grid.centre - offset_mm, axis=-1) <= radius_mm


def create_label_map(array, grid=GRID, names=None):
    return LabelMap(array.astype(np.min_scalar_type(int(array.max()))), grid, names or {})


def create_jittered_bones(seed, count=5, values=(1,), grid=GRID):
    """Return `count` label arrays, each a row of touching balls with random offsets and radii."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((count, *grid.shape), np.uint32)
    for atlas in labels:
        for index, value in enumerate(values):
            centre = np.array([12.0 * (index - (len(values) - 1) / 2), 0, 0]) + rng.normal(0, 1.5, 3)
            atlas[create_ball(centre, rng.uniform(6, 9), grid)] = value
    return labels


def create_aligned_atlases(labels, fov_masks=None, cts=None, grid=GRID, names=None):
    """Return an atlas for each array in `labels`. An element of `fov_masks` or `cts` may be None."""
    fov_masks, cts = ([None] * len(labels) if arrays is None else arrays for arrays in (fov_masks, cts))
    return [
        AlignedAtlas(
            f"atlas {index}",
            load_labels=partial(create_label_map, array, grid, names),
            load_fov_mask=None if fov_mask is None else partial(Volume, fov_mask, grid),
            sample_ct=None if ct is None else ct.take,
        )
        for index, (array, fov_mask, ct) in enumerate(zip(labels, fov_masks, cts, strict=True))
    ]
