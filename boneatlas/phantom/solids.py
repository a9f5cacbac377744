"""Constructive solid geometry with signed distance fields. The only primitive is a tapered capsule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import Affine, FloatArray, IntArray
from boneatlas.core.grid import Box, Grid
from boneatlas.core.parallel import kernel, run_in_slabs

type Point = Sequence[float] | FloatArray

BACKGROUND_DISTANCE_MM = 1000.0
SAGITTAL_REFLECTION = np.diag([-1.0, 1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Solid:
    """A tapered capsule under an affine transform.

    Attributes:
        end: The end of the axis in local coordinates. The axis starts at the local origin.
        radii: The local radius at the start and at the end of the axis.
        to_world: The transform from local coordinates to LPS millimetres.
        has_flat_ends: Whether the ends are cut off flat. The axis must then be the local z axis.
        is_hole: Whether the solid is subtracted from the preceding solids instead of added to them.
        padding_mm: The distance by which the surface is offset outwards.
    """

    end: FloatArray
    radii: tuple[float, float]
    to_world: Affine
    has_flat_ends: bool = False
    is_hole: bool = False
    padding_mm: float = 0.0

    def apply_transform(self, transform: Affine) -> Self:
        return replace(self, to_world=transform @ self.to_world)

    def dilate(self, thickness_mm: float) -> Self:
        return replace(self, padding_mm=self.padding_mm + thickness_mm)


def create_capsule(
    start: Point, end: Point, radius: float, end_radius: float = 0, stretch: Point = (1, 1, 1)
) -> Solid:
    """Return a capsule from `start` to `end`. An `end_radius` of 0 means that it does not taper.

    `stretch` scales the thickness along each world axis, without moving `start` or `end`.
    """
    to_world = create_affine_matrix(np.diag(stretch), np.asarray(start))
    return Solid(np.subtract(end, start) / stretch, (radius, end_radius or radius), to_world)


def create_ellipsoid(centre: Point, radii: Point) -> Solid:
    return create_capsule(centre, centre, 1, stretch=radii)


def create_elliptic_cylinder(centre: Point, half_width: float, half_depth: float, height: float) -> Solid:
    """Return an elliptic cylinder whose axis is the z axis."""
    half_axis = np.array([0, 0, height / 2])
    return replace(
        create_capsule(centre - half_axis, centre + half_axis, 1, stretch=(half_width, half_depth, 1)),
        has_flat_ends=True,
    )


def create_capsule_chain(
    points: Sequence[Point] | FloatArray, radius: float, stretch: Point = (1, 1, 1)
) -> list[Solid]:
    return [create_capsule(start, end, radius, stretch=stretch) for start, end in pairwise(points)]


def create_capsule_fan(
    apex: Point, rim: Sequence[Point], apex_radius: float, rim_radius: float
) -> list[Solid]:
    """Return a curved plate: capsules from `apex` to the polyline `rim`, dense enough to merge."""
    edges = [np.linspace(a, b, int(np.linalg.norm(np.subtract(b, a)) / rim_radius)) for a, b in pairwise(rim)]
    return [create_capsule(apex, tip, apex_radius, rim_radius) for tip in np.concatenate(edges)]


def mark_as_holes(*solids: Solid) -> list[Solid]:
    """Return copies of `solids` that are subtracted from the solids that precede them in a shape."""
    return [replace(solid, is_hole=True) for solid in solids]


def transform_solids(solids: Sequence[Solid], transform: Affine) -> list[Solid]:
    return [solid.apply_transform(transform) for solid in solids]


def add_mirror_images(*solids: Solid) -> list[Solid]:
    """Return `solids` followed by their reflections in the midsagittal plane."""
    return [*solids, *transform_solids(solids, SAGITTAL_REFLECTION)]


def compute_signed_distance(
    solids: Sequence[Solid], blend_mm: float, grid: Grid
) -> tuple[Box, FloatArray] | None:
    """Return the bounding box in `grid` of the shape that `solids` form, and its signed distance field.

    The distance is in mm, negative inside, and accurate only near the surface. Solids within `blend_mm` of
    each other are joined by a smooth union. The result is None if the shape is outside the field of view.
    """
    world_to_index = grid.world_to_index
    margin = blend_mm / grid.spacing + 1.5
    padding = np.outer([solid.padding_mm for solid in solids], 1 / grid.spacing)
    bounds = np.array([_compute_index_bounds(solid, world_to_index) for solid in solids])
    starts = np.clip(bounds[:, 0] - margin - padding, 0, grid.shape).astype(np.int64)
    stops = np.clip(bounds[:, 1] + margin + padding + 1, 0, grid.shape).astype(np.int64)
    in_fov_indices = np.flatnonzero((stops > starts).all(axis=1))
    if not len(in_fov_indices):
        return None
    box_start, box_stop = starts[in_fov_indices].min(axis=0), stops[in_fov_indices].max(axis=0)
    distance = np.full(box_stop - box_start, BACKGROUND_DISTANCE_MM, np.float32)
    index_to_world = grid.index_to_world @ create_affine_matrix(np.eye(3), box_start)
    for index in in_fov_indices.tolist():
        solid, size = solids[index], stops[index] - starts[index]
        to_local = np.linalg.inv(solid.to_world)
        run_in_slabs(
            _combine_solid,
            int(size[0]),
            int(size.prod()),
            np.array([starts[index] - box_start, size]),
            to_local @ index_to_world,
            to_local[:3, :3] @ to_local[:3, :3].T,
            np.array([*solid.end, *solid.radii, solid.padding_mm, blend_mm]),
            solid.has_flat_ends,
            solid.is_hole,
            distance,
        )
    return tuple(map(slice, box_start.tolist(), box_stop.tolist())), distance


def _compute_index_bounds(solid: Solid, world_to_index: Affine) -> FloatArray:
    to_index = world_to_index @ solid.to_world
    ends = transform_points(to_index, np.array([np.zeros(3), solid.end]))
    extent = np.outer(solid.radii, np.linalg.norm(to_index[:3, :3], axis=1))
    return np.array([(ends - extent).min(axis=0), (ends + extent).max(axis=0)])


@kernel
def _combine_solid(
    start: int,
    stop: int,
    box: IntArray,
    to_local: Affine,
    metric: FloatArray,
    parameters: FloatArray,
    has_flat_ends: bool,
    is_hole: bool,
    out: FloatArray,
) -> None:
    """Add one solid to the distance field `out` with a quadratic smooth minimum, or subtract it.

    `box` holds the start and the size of the solid's region of `out`. The local distance is divided by the
    norm of its world gradient, which `metric` gives, so that it is in mm to first order.
    """
    ex, ey, ez, radius, end_radius, padding, blend = parameters
    length_squared = max(ex * ex + ey * ey + ez * ez, 1e-12)
    xx, yy, zz = metric[0, 0], metric[1, 1], metric[2, 2]
    xy, xz, yz = 2 * metric[0, 1], 2 * metric[0, 2], 2 * metric[1, 2]
    dx, dy, dz = to_local[0, 2], to_local[1, 2], to_local[2, 2]
    for k in range(box[0, 0] + start, box[0, 0] + stop):
        for j in range(box[0, 1], box[0, 1] + box[1, 1]):
            x0 = to_local[0, 0] * k + to_local[0, 1] * j + dx * box[0, 2] + to_local[0, 3]
            y0 = to_local[1, 0] * k + to_local[1, 1] * j + dy * box[0, 2] + to_local[1, 3]
            z0 = to_local[2, 0] * k + to_local[2, 1] * j + dz * box[0, 2] + to_local[2, 3]
            row = out[k, j, box[0, 2] :]
            for i in range(box[1, 2]):
                x, y, z = x0 + dx * i, y0 + dy * i, z0 + dz * i
                projection = (x * ex + y * ey + z * ez) / length_squared
                axial_fraction = min(max(projection, 0.0), 1.0)
                # The small offset defines the gradient for points on the axis.
                x, y, z = x - axial_fraction * ex + 1e-6, y - axial_fraction * ey, z - axial_fraction * ez
                axis_distance = np.sqrt(x * x + y * y + z * z)
                gradient_norm = np.sqrt(x * (xx * x + xy * y + xz * z) + y * (yy * y + yz * z) + zz * z * z)
                distance = (
                    axis_distance - radius - axial_fraction * (end_radius - radius)
                ) * axis_distance / gradient_norm - padding
                if has_flat_ends:
                    distance = max(distance, (abs(projection - 0.5) - 0.5) * ez)
                if is_hole:
                    row[i] = max(row[i], -distance)
                else:
                    overlap = max(blend - abs(row[i] - distance), 0.0)
                    row[i] = min(row[i], distance) - overlap * overlap / (4 * blend)
