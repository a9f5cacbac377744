"""Rasterization of shapes into noise-free images, with partial volume effects at their edges."""

from collections.abc import Mapping, Sequence

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import kernel, run_in_slabs
from boneatlas.phantom.solids import Solid, compute_signed_distance
from boneatlas.phantom.tissues import TISSUES, Tissue


class Rasterizer:
    """An MR, a CT, a label map and each voxel's index in `TISSUES`. Every voxel is initially air."""

    def __init__(self, grid: Grid, mr_signals: Mapping[Tissue, float]) -> None:
        self.grid = grid
        self.mr_signals = mr_signals
        self.mr = np.zeros(grid.shape, np.float32)
        self.ct = np.full(grid.shape, Tissue.AIR.hu, np.float32)
        self.tissues = np.full(grid.shape, TISSUES.index(Tissue.AIR), np.uint8)
        self.labels = np.zeros(grid.shape, np.uint8)

    def draw_shape(
        self, solids: Sequence[Solid], layers: Sequence[tuple[Tissue, float]], blend_mm: float, label: int = 0
    ) -> None:
        """Draw the shape that `solids` form over the current contents.

        Each of `layers` is a tissue and the depth below the surface, in mm, at which it begins. The label
        map changes only if `label` is not 0.
        """
        field = compute_signed_distance(solids, blend_mm, self.grid)
        if field is None:
            return
        box, distance = field
        layer_table = np.array(
            [(depth, self.mr_signals[tissue], tissue.hu, TISSUES.index(tissue)) for tissue, depth in layers],
            float,
        )
        box_origin = tuple(axis_slice.start for axis_slice in box)
        edge_width_mm = float(np.median(self.grid.spacing))
        images = (self.mr, self.ct, self.tissues)
        run_in_slabs(
            _rasterize_layers,
            len(distance),
            distance.size,
            distance,
            box_origin,
            layer_table,
            edge_width_mm,
            *images,
        )
        if label:
            self.labels[box][distance < 0] = label


@kernel
def _rasterize_layers(
    start: int,
    stop: int,
    distance: FloatArray,
    box_origin: tuple[int, int, int],
    layers: FloatArray,
    edge_width_mm: float,
    mr: FloatArray,
    ct: FloatArray,
    tissues: IntArray,
) -> None:
    """Blend in each row of `layers`, which holds a depth, an MR signal, a HU value and a tissue index."""
    for k in range(start, stop):
        for j in range(distance.shape[1]):
            for i in range(distance.shape[2]):
                voxel = (k + box_origin[0], j + box_origin[1], i + box_origin[2])
                for layer in range(len(layers)):
                    depth = -distance[k, j, i] - layers[layer, 0]
                    coverage = min(0.5 + depth / edge_width_mm, 1.0)
                    if coverage <= 0:
                        break
                    mr[voxel] += coverage * (layers[layer, 1] - mr[voxel])
                    ct[voxel] += coverage * (layers[layer, 2] - ct[voxel])
                    if depth > 0:
                        tissues[voxel] = layers[layer, 3]
