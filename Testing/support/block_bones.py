"""Rectangular blocks as bones, for tests of the personalized atlas and of the steps that use it."""

import numpy as np

from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.articulated.model.joints import Articulation
from boneatlas.articulated.propagation.personalization import split_into_rigid_parts
from boneatlas.core.grid import Grid
from boneatlas.core.volume import LabelMap

BLOCK_GRID = Grid.axial((50, 24, 24), (2, 2, 2), (-400, 30, 900))


def create_block_labels(spans, names):
    """Return blocks of 12 x 12 voxels along the first axis. Each span is `(value, start, stop)`."""
    array = np.zeros(BLOCK_GRID.shape, np.uint8)
    for value, start, stop in spans:
        array[start:stop, 6:18, 6:18] = value
    return LabelMap(array, BLOCK_GRID, names)


def create_block_atlas():
    """Return a chain of two equal blocks, `a` and `b`, 20 mm apart, and a block `c` of thrice the volume."""
    labels = create_block_labels([(1, 1, 9), (2, 11, 19), (3, 21, 45)], {1: "a", 2: "b", 3: "c"})
    bones = tuple(
        Bone(part.name, part.core_mask.grid, *[part.core_mask.array] * 3, 1)
        for part in split_into_rigid_parts(labels)
    )
    pivots = BLOCK_GRID.to_world(np.array([[9.5, 11.5, 11.5], [19.5, 11.5, 11.5]]))
    return ArticulatedAtlas(bones, Articulation.create_generic(np.array([[0, 1], [1, 2]]), pivots), "ct")
