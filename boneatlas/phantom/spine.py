"""Vertebrae and ribs. Coordinates are LPS millimetres, with C1 at the origin."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import Affine, Points
from boneatlas.phantom.solids import (
    Solid,
    add_mirror_images,
    create_capsule,
    create_capsule_chain,
    create_ellipsoid,
    create_elliptic_cylinder,
    transform_solids,
)

LEVELS = tuple(name for name in VERTEBRAE if name not in ("T13", "L6"))
SPINE_LENGTH_MM = 570

# The dimensions are given at these levels, and interpolated linearly between them.
_KEY_LEVELS = [LEVELS.index(name) for name in ("C1", "C2", "C4", "C7", "T2", "T7", "T12", "L3", "L5")]
_KEY_DIMENSIONS_MM = {
    "pitch": (13, 19, 16.5, 18, 21, 24, 30, 36, 36),
    "disc_height": (3, 4.5, 4.5, 4.5, 4.5, 5, 7, 10, 10),
    "half_width": (9, 9.5, 10.5, 13, 15, 15.5, 20.5, 23, 26),
    "half_depth": (8, 8, 8, 8.5, 9.5, 14, 16, 17.5, 17.5),
    "canal_half_width": (14, 12, 12, 12, 9, 8.5, 10, 11.5, 13),
    "spinous_length": (1, 16, 11, 27, 28, 22, 22, 28, 21),
    "spinous_drop": (0, 3, 4, 8, 14, 26, 8, 6, 3),
    "transverse_extent": (38, 26, 26, 32, 35, 31, 23, 43, 42),
    "transverse_offset": (-6, -8, -9, -4, 8, 13, 8, 2, 0),
    "posterior_offset": (0, -1, -5, 4, 19, 45, 33, 10, 13),
}
_CANAL_HALF_DEPTH_MM = 8
_RIB_HALF_WIDTHS_MM = (56, 80, 98, 111, 120, 126, 130, 132, 131, 127, 120, 108)
_RIB_ANTERIOR_Y_MM = (-46, -62, -76, -87, -95, -100, -103, -102, -98, -92, -85, -75)
_RIB_END_DEGREES = (152, 155, 156, 155, 153, 149, 143, 135, 126, 116, 92, 68)


@dataclass(frozen=True)
class Vertebra:
    """One vertebra's coordinate frame and its dimensions in mm.

    Attributes:
        name: The level, such as "C3".
        frame: The transform from local coordinates, whose origin is the centre of the vertebral body.
        pitch: The height of the vertebral body and one disc.
        disc_height: The height of the disc below.
        half_width: The lateral semi-axis of the vertebral body.
        half_depth: The anteroposterior semi-axis of the vertebral body.
        canal_half_width: The lateral semi-axis of the spinal canal.
        spinous_length: The posterior extent of the spinous process from the arch.
        spinous_drop: The inferior offset of the tip of the spinous process.
        transverse_extent: The lateral position of the tip of a transverse process.
        transverse_offset: The posterior offset of that tip from the centre of the canal.
    """

    name: str
    frame: Affine
    pitch: float
    disc_height: float
    half_width: float
    half_depth: float
    canal_half_width: float
    spinous_length: float
    spinous_drop: float
    transverse_extent: float
    transverse_offset: float

    def transform_point(self, left: float, posterior: float, superior: float) -> Points:
        return transform_points(self.frame, np.array([left, posterior, superior]))

    @property
    def canal_y(self) -> float:
        """The local posterior coordinate of the centre of the spinal canal."""
        return self.half_depth + _CANAL_HALF_DEPTH_MM

    @property
    def disc_centre(self) -> Points:
        """The centre of the disc below."""
        return self.transform_point(0, 0, -self.pitch / 2)

    def create_solids(self) -> list[Solid]:
        height, canal, arch_half_width = (
            self.pitch - self.disc_height,
            self.canal_y,
            self.canal_half_width + 3,
        )
        angles = np.radians([-55, -15, 25, 60, 90])
        arch = [
            (arch_half_width * np.cos(angle), canal + (_CANAL_HALF_DEPTH_MM + 3) * np.sin(angle), 0)
            for angle in angles
        ]
        spinous_tip = (0, arch[-1][1] + self.spinous_length, -self.spinous_drop)
        stretch = (1, 1, height / 8)
        transverse_tip = (self.transverse_extent, canal + self.transverse_offset, 1)
        solids = [
            *add_mirror_images(
                *create_capsule_chain(arch, 2.8, stretch),
                create_capsule((arch_half_width + 2, canal - 2, 0), transverse_tip, 4, 3.2),
            ),
            create_capsule(arch[-1], spinous_tip, 3.2, 3, stretch),
        ]
        if self.name == "C1":
            anterior = create_capsule_chain([(0, -10, 0), (9, -8, 0), (17, 1, 0)], 3, (1, 1, 1.6))
            return transform_solids(
                [*solids, *add_mirror_images(*anterior, create_ellipsoid((18, 4, 0), (7, 10, 6)))], self.frame
            )
        facet = self.pitch / 2 - 5.5
        solids += add_mirror_images(
            create_capsule(
                (arch_half_width + 3, canal + 1, facet), (arch_half_width + 2, canal + 4, -facet), 4.2
            )
        )
        solids.append(create_elliptic_cylinder((0, 0, 0), self.half_width, self.half_depth, height))
        if self.name == "C2":
            solids += [
                create_capsule((0, 0, 5), (0, 0.5, 19), 5, 4.4),
                *add_mirror_images(create_ellipsoid((15, 3, 3), (8, 8, 4))),
            ]
        return transform_solids(solids, self.frame)


def create_spine(rng: np.random.Generator) -> dict[str, Vertebra]:
    """Return a spine of length `SPINE_LENGTH_MM`, with random curvature and proportions."""
    dimensions = {}
    for name, key_values in _KEY_DIMENSIONS_MM.items():
        factors = rng.uniform(0.93, 1.07) * rng.uniform(0.96, 1.04, len(_KEY_LEVELS))
        dimensions[name] = np.interp(range(len(LEVELS)), _KEY_LEVELS, key_values * factors)
    steps = (dimensions["pitch"][1:] + dimensions["pitch"][:-1]) / 2
    length_scale = SPINE_LENGTH_MM / steps.sum()
    dimensions["pitch"] *= length_scale
    heights = -length_scale * np.concatenate([[0], np.cumsum(steps)])
    posterior_offsets = np.convolve(
        np.pad(dimensions.pop("posterior_offset"), 1, "edge"), [0.25, 0.5, 0.25], "valid"
    )
    tilts = -np.arctan(np.gradient(posterior_offsets, heights))
    return {
        name: Vertebra(
            name,
            create_affine_matrix(
                Rotation.from_rotvec([tilt, 0, 0]).as_matrix(), np.array([0, posterior, height])
            ),
            **{dimension: float(values[level]) for dimension, values in dimensions.items()},
        )
        for level, (name, tilt, posterior, height) in enumerate(
            zip(LEVELS, tilts, posterior_offsets, heights, strict=True)
        )
    }


def create_left_rib(number: int, vertebra: Vertebra, slope: float) -> list[Solid]:
    """Return an arc that leaves `vertebra` posteriorly and descends by `slope` as it curves anteriorly."""
    head = vertebra.transform_point(vertebra.half_width + 5.5, vertebra.half_depth - 6, 3)
    posterior, anterior = head[1] + min(6 + 5 * number, 30), _RIB_ANTERIOR_Y_MM[number - 1]
    width = _RIB_HALF_WIDTHS_MM[number - 1]
    angles = np.linspace(np.arcsin(min(58 / width, 0.85)), np.radians(_RIB_END_DEGREES[number - 1]), 9)
    y_positions = (posterior + anterior) / 2 + (posterior - anterior) / 2 * np.cos(angles)
    arc = np.column_stack([width * np.sin(angles), y_positions, head[2] - slope * (posterior - y_positions)])
    return create_capsule_chain([head, *arc], 3.8, (1, 1, 1.6 if number > 1 else 1))
