"""The inversion of a free-form transform by damped fixed-point iteration."""

import numpy as np

from boneatlas.core.arrays import Affine, FloatArray, Points
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import apply_affine, interpolate_vector
from boneatlas.core.parallel import kernel, run_in_slabs
from boneatlas.registration.transforms.deformation import (
    DEFAULT_FOLDING,
    Deformation,
    FoldingConfig,
    create_control_grid,
)
from boneatlas.registration.transforms.free_form import FreeFormTransform

TOLERANCE_CELLS = 0.01
MAX_ITERATION_COUNT = 40
# A step below 1 also converges where the transform stretches the atlas more than twofold.
STEP_SIZE = 0.7


def invert_transform(
    atlas_to_target: FreeFormTransform, target: Grid, folding: FoldingConfig = DEFAULT_FOLDING
) -> Deformation:
    """Return the target-to-atlas deformation over `target`, with its folds removed."""
    target_controls, atlas_controls = create_control_grid(target), atlas_to_target.control_grid
    target_to_control = atlas_controls.world_to_index @ np.linalg.inv(atlas_to_target.affine.matrix)
    displacements = atlas_to_target.displacements @ target_to_control[:3, :3].T.astype(np.float32)
    positions = np.empty((*target_controls.shape, 3), np.float32)
    index_to_control = target_to_control @ target_controls.index_to_world
    arguments = displacements, index_to_control, atlas_controls.index_to_world, positions
    run_in_slabs(_invert_slabs, len(positions), positions.size, *arguments)
    return Deformation(target_controls, positions).remove_folding(folding)


@kernel
def _invert_slabs(
    start: int,
    stop: int,
    displacements: FloatArray,
    index_to_control: Affine,
    control_to_atlas: Affine,
    positions: Points,
) -> None:
    """Solve `d = displacements(p - d)` at each point p. Both are in cells of the atlas's control grid."""
    for k in range(start, stop):
        for j in range(positions.shape[1]):
            # Each point starts from the solution of the previous point in its row.
            dz = dy = dx = 0.0
            for i in range(positions.shape[2]):
                z, y, x = apply_affine(index_to_control, k, j, i)
                for _ in range(MAX_ITERATION_COUNT):
                    a, b, c = interpolate_vector(displacements, z - dz, y - dy, x - dx)
                    a, b, c = a - dz, b - dy, c - dx
                    dz, dy, dx = dz + STEP_SIZE * a, dy + STEP_SIZE * b, dx + STEP_SIZE * c
                    if a * a + b * b + c * c < TOLERANCE_CELLS**2:
                        break
                positions[k, j, i, 0], positions[k, j, i, 1], positions[k, j, i, 2] = apply_affine(
                    control_to_atlas, z - dz, y - dy, x - dx
                )
