"""A dense deformation field from the fixed image to the moving image, and the removal of its folds."""

from dataclasses import dataclass, replace

import numpy as np

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import FloatArray, Mask, Points
from boneatlas.core.boxes import find_component_boxes
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import interpolate_vectors
from boneatlas.core.parallel import kernel
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.registration.transforms.warping import warp_array

CONTROL_SPACING_MM = 4.0
# A whole body gets a coarser control grid, so that the deformations of a library fit in memory.
MAX_CONTROL_POINT_COUNT = 1_200_000


@dataclass(frozen=True)
class FoldingConfig:
    """The parameters of the removal of folds.

    Attributes:
        min_jacobian: The smallest acceptable Jacobian determinant, as a fraction of the median.
        max_iteration_count: The number of times that the field is smoothed at most.
        margin_cells: The margin of the box that is smoothed around each fold, in control grid cells.
    """

    min_jacobian: float = 0.05
    max_iteration_count: int = 60
    margin_cells: int = 5


DEFAULT_FOLDING = FoldingConfig()


def create_control_grid(target: Grid) -> Grid:
    """Return a control grid that has the axes of `target` and encloses all its voxels."""
    spacing_mm = max(CONTROL_SPACING_MM, np.cbrt(target.volume_mm3 / MAX_CONTROL_POINT_COUNT))
    step_voxels = spacing_mm / target.spacing
    shape = np.ceil(np.array(target.shape) / step_voxels).astype(int) + 1
    start_index = (np.array(target.shape) - 1 - (shape - 1) * step_voxels) / 2
    return Grid(tuple(shape), target.index_to_world @ create_affine_matrix(np.diag(step_voxels), start_index))


@dataclass(frozen=True, eq=False)
class Deformation:
    """Maps points of the fixed image (the target) to the moving image (the atlas), trilinearly.

    Attributes:
        control_grid: The control points, in the space of the fixed image.
        moving_positions: The LPS position in the moving image of each control point, in millimetres, as
            float32 with shape `(*control_grid.shape, 3)`.
    """

    control_grid: Grid
    moving_positions: Points

    def transform_points(self, points: Points) -> Points:
        """Map points from the fixed image to the moving image.

        Args:
            points: LPS positions in millimetres, with shape `(n, 3)`. They are clamped to the control grid.

        Returns:
            The corresponding positions in the moving image, with the same shape.
        """
        control_indices = self.control_grid.to_index(points).astype(np.float32)
        return interpolate_vectors(self.moving_positions, control_indices)

    def warp_volume[AnyVolume: Volume](
        self, volume: AnyVolume, grid: Grid, fill: float | None = 0
    ) -> AnyVolume:
        """Resample a volume from the space of the moving image into that of the fixed image.

        Args:
            volume: An image, which is interpolated linearly, or a label map or mask, which takes the value
                of the nearest neighbour.
            grid: The grid of the result. Its axes must be parallel to those of `control_grid`.
            fill: The value outside `volume`. None extends the edge of `volume`.

        Returns:
            A volume of the same class on `grid`.

        Raises:
            ValueError: The axes of `grid` are not those of `control_grid`.
        """
        index_to_control = self.control_grid.world_to_index @ grid.index_to_world
        if not np.allclose(index_to_control[:3, :3], np.diag(np.diag(index_to_control)[:3]), atol=1e-4):
            raise ValueError("`grid` must have the axes of the deformation's control grid.")
        indices = transform_points(volume.grid.world_to_index.astype(np.float32), self.moving_positions)
        use_nearest = isinstance(volume, LabelMap) or volume.array.dtype == bool
        array = warp_array(volume.array, indices, index_to_control, grid.shape, use_nearest, fill)
        return replace(volume, array=array, grid=grid)

    def compute_jacobians(self) -> FloatArray:
        """Return each cell's smallest Jacobian determinant at its corners. It is negative in a fold."""
        cell_volume_mm3 = np.linalg.det(self.control_grid.index_to_world[:3, :3])
        return _compute_corner_jacobians(self.moving_positions, cell_volume_mm3)

    def remove_folding(self, config: FoldingConfig = DEFAULT_FOLDING) -> "Deformation":
        """Return a copy that is smoothed wherever it folds or nearly folds."""
        positions, jacobians = self.moving_positions.copy(), self.compute_jacobians()
        min_jacobian = config.min_jacobian * np.median(jacobians[::2, ::2, ::2])
        for _ in range(config.max_iteration_count):
            compressed_cells = jacobians < min_jacobian
            if not compressed_cells.any():
                break
            for cell_box in find_component_boxes(compressed_cells, config.margin_cells):
                box_positions = positions[tuple(slice(span.start, span.stop + 1) for span in cell_box)]
                box_positions[:] = _smooth_near_cells(box_positions, compressed_cells[cell_box])
                box_field = Deformation(self.control_grid, np.ascontiguousarray(box_positions))
                jacobians[cell_box] = box_field.compute_jacobians()
        return Deformation(self.control_grid, positions)


def _smooth_near_cells(positions: Points, cell_mask: Mask) -> Points:
    blend_weights = np.minimum(8 * apply_gaussian(np.pad(cell_mask, (0, 1)), 1.0), 1)[..., None]
    # An odd reflection keeps the Gaussian from moving the border inwards.
    padded = np.pad(positions, [(3, 3)] * 3 + [(0, 0)], "reflect", reflect_type="odd")
    smoothed = np.stack([apply_gaussian(padded[..., n], 1.0)[3:-3, 3:-3, 3:-3] for n in range(3)], axis=-1)
    return np.asarray(positions + blend_weights * (smoothed - positions))


@kernel
def _compute_corner_jacobians(positions: Points, cell_volume_mm3: float) -> FloatArray:
    depth, row_count, column_count = positions.shape[0] - 1, positions.shape[1] - 1, positions.shape[2] - 1
    jacobians = np.empty((depth, row_count, column_count), np.float32)
    for k in range(depth):
        for j in range(row_count):
            for i in range(column_count):
                minimum = np.inf
                for corner in range(8):
                    z, y, x = k + corner // 4, j + corner // 2 % 2, i + corner % 2
                    a, b, c = _compute_edge(positions, k + 1, y, x, k, y, x)
                    d, e, f = _compute_edge(positions, z, j + 1, x, z, j, x)
                    g, h, m = _compute_edge(positions, z, y, i + 1, z, y, i)
                    determinant = a * (e * m - f * h) - b * (d * m - f * g) + c * (d * h - e * g)
                    minimum = min(minimum, determinant / cell_volume_mm3)
                jacobians[k, j, i] = minimum
    return jacobians


@kernel
def _compute_edge(
    positions: Points, k: int, j: int, i: int, z: int, y: int, x: int
) -> tuple[float, float, float]:
    """Return the vector from the control point (z, y, x) to the control point (k, j, i)."""
    return (
        positions[k, j, i, 0] - positions[z, y, x, 0],
        positions[k, j, i, 1] - positions[z, y, x, 1],
        positions[k, j, i, 2] - positions[z, y, x, 2],
    )
