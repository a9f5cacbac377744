"""Every bone's shape and joint in the rest posture, in LPS millimetres with C1 at the origin."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.phantom.solids import (
    SAGITTAL_REFLECTION,
    Point,
    Solid,
    add_mirror_images,
    create_capsule,
    create_capsule_chain,
    create_capsule_fan,
    create_ellipsoid,
    mark_as_holes,
    transform_solids,
)
from boneatlas.phantom.spine import LEVELS, Vertebra, create_left_rib

SIDE_TRANSFORMS = {"left": np.eye(4), "right": SAGITTAL_REFLECTION}
ROOT_BONE = "T6"
SHOULDER, ELBOW, WRIST = (172, 18, -172), (198, 28, -475), (200, 5, -720)
HIP, KNEE = (86, 2, -682), (78, 5, -1110)
CRANIAL_CAVITY = (create_ellipsoid((0, -10, 90), (65, 85, 62)), create_ellipsoid((0, 22, 52), (46, 46, 34)))
NASAL_CAVITY = create_capsule((0, -98, 14), (0, -40, 14), 8, stretch=(1, 1, 1.7))

_PAIRED_BONES = (
    *(f"rib {number}" for number in range(1, 13)),
    "clavicle",
    "scapula",
    "humerus",
    "forearm",
    "hip",
    "femur",
)
_ALL_BONES = (
    "skull",
    "mandible",
    *LEVELS,
    "sacrum",
    "sternum",
    *(f"{side} {bone}" for bone in _PAIRED_BONES for side in SIDE_TRANSFORMS),
)
BONE_NAMES = dict(enumerate(_ALL_BONES, start=1))
"""Each bone has the same label value in every subject and region."""


@dataclass(frozen=True, eq=False)
class Bone:
    """A rigid shape that rotates about `joint` relative to its parent. `cortex_mm` is a thickness."""

    solids: list[Solid]
    parent: str | None
    joint: Point = (0, 0, 0)
    cortex_mm: float = 1.6


def create_skeleton(spine: dict[str, Vertebra], rng: np.random.Generator) -> dict[str, Bone]:
    """Return the bones by name, ordered so that each follows its parent."""
    root_level = LEVELS.index(ROOT_BONE)
    bones = {ROOT_BONE: Bone(spine[ROOT_BONE].create_solids(), None, spine[ROOT_BONE].disc_centre)}
    for level in (*range(root_level - 1, -1, -1), *range(root_level + 1, len(LEVELS))):
        parent = level + 1 if level < root_level else level - 1
        joint = spine[LEVELS[min(level, parent)]].disc_centre
        bones[LEVELS[level]] = Bone(spine[LEVELS[level]].create_solids(), LEVELS[parent], joint)
    bones["skull"] = Bone(_create_skull(rng.uniform(5.5, 8)), "C1", (0, 4, 10), 2.0)
    bones["mandible"] = Bone(
        _scale_randomly(_create_mandible(), (0, -16, 20), rng), "skull", (0, -16, 20), 2.4
    )
    bones["sacrum"] = Bone(_create_sacrum(), "L5", spine["L5"].disc_centre)
    bones["sternum"] = Bone(_scale_randomly(_create_sternum(), (0, -48, -175), rng), "T4")
    slope = rng.uniform(0.3, 0.42)
    left_bones = {
        f"rib {number}": Bone(create_left_rib(number, spine[f"T{number}"], slope), f"T{number}")
        for number in range(1, 13)
    }
    left_bones["clavicle"] = Bone(_create_clavicle(rng.uniform(5, 6.8)), "T3", (20, -48, -160), 2.0)
    left_bones["scapula"] = Bone(_scale_randomly(_create_scapula(), SHOULDER, rng), "clavicle")
    left_bones["humerus"] = Bone(_create_humerus(rng.uniform(9.5, 12)), "scapula", SHOULDER, 3.0)
    left_bones["forearm"] = Bone(_create_forearm(rng.uniform(6, 7.5)), "humerus", ELBOW, 2.5)
    left_bones["hip"] = Bone(_scale_randomly(_create_hip(), HIP, rng), "sacrum", cortex_mm=2.0)
    left_bones["femur"] = Bone(_create_femur(rng.uniform(12.5, 15.5)), "hip", HIP, 4.0)
    for name, bone in left_bones.items():
        for side, side_transform in SIDE_TRANSFORMS.items():
            bones[f"{side} {name}"] = Bone(
                transform_solids(bone.solids, side_transform),
                f"{side} {bone.parent}" if bone.parent in left_bones else bone.parent,
                transform_points(side_transform, np.array(bone.joint)),
                bone.cortex_mm,
            )
    return bones


def _scale_randomly(solids: list[Solid], anchor: Point, rng: np.random.Generator) -> list[Solid]:
    scale = rng.uniform(0.95, 1.05, 3)
    return transform_solids(solids, create_affine_matrix(np.diag(scale), (1 - scale) * anchor))


def _create_skull(thickness: float) -> list[Solid]:
    vault = [solid.dilate(thickness) for solid in CRANIAL_CAVITY]
    face = add_mirror_images(
        create_ellipsoid((29, -72, 49), (26, 22, 27)),
        create_capsule((20, -74, 24), (19, -72, -2), 17, 11),
        *create_capsule_chain([(46, -76, 30), (61, -52, 33), (62, -28, 35), (55, -10, 40)], 4, (1, 1, 1.3)),
        *create_capsule_chain([(0, -91, -11), (15, -86, -11), (25, -70, -10), (28, -52, -9)], 5, (1, 1, 1.9)),
        create_capsule((50, 8, 42), (52, 8, 14), 11, 5),
        create_ellipsoid((17, 5, 13), (6, 10, 5)),
    )
    midline = [create_capsule((0, -87, 66), (0, -101, 38), 8, 4), create_ellipsoid((0, -68, -3), (26, 24, 4))]
    clivus = create_capsule((0, -42, 38), (0, -4, 20), 10, 6, (1.5, 1, 1))
    orbits = add_mirror_images(
        create_capsule((31, -92, 49), (22, -60, 48), 18, 8), create_ellipsoid((23, -72, 17), (9, 11, 10))
    )
    foramen = create_capsule((0, 17, 0), (0, 17, 30), 14)
    return [*vault, *face, *midline, clivus, *mark_as_holes(*CRANIAL_CAVITY, *orbits, NASAL_CAVITY, foramen)]


def _create_mandible() -> list[Solid]:
    return add_mirror_images(
        *create_capsule_chain(
            [(0, -88, -42), (17, -81, -41), (31, -60, -38), (43, -30, -31)], 6, (1, 1, 2.4)
        ),
        create_capsule((44, -31, -30), (48, -29, 0), 4, stretch=(1, 3.4, 1.5)),
        create_capsule((48, -22, 0), (50, -16, 18), 4.5),
        create_capsule((47, -37, 0), (47, -43, 16), 4.5, 2.5),
        create_ellipsoid((50, -16, 20), (9, 5, 5)),
    )


def _create_sternum() -> list[Solid]:
    return [
        create_capsule((0, -49, -178), (0, -65, -208), 6.5, 5, (3.4, 1, 1)),
        *create_capsule_chain([(0, -65, -208), (0, -87, -255), (0, -100, -310)], 5.5, (2.7, 1, 1)),
        create_capsule((0, -100, -310), (0, -101, -342), 4.5, 3, (1.8, 1, 1)),
    ]


def _create_clavicle(radius: float) -> list[Solid]:
    shaft = [(22, -47, -160), (60, -42, -150), (105, -8, -140), (150, 8, -135)]
    return [create_ellipsoid(shaft[0], (9, 9, 10)), *create_capsule_chain(shaft, radius)]


def _create_scapula() -> list[Solid]:
    border = [(78, 72, -160), (70, 88, -200), (76, 98, -250), (92, 96, -305)]
    neck = (136, 36, -178)
    return [
        *create_capsule_fan(neck, border, 4, 3.2),
        create_capsule(neck, border[-1], 7, 4),
        create_ellipsoid((141, 27, -174), (7, 13, 18)),
        *create_capsule_chain([(74, 89, -188), (125, 62, -160), (160, 42, -141), (174, 20, -139)], 5.5),
        *create_capsule_chain([(136, 24, -160), (134, 2, -156), (143, -12, -162)], 5),
    ]


def _create_humerus(radius: float) -> list[Solid]:
    return [
        create_ellipsoid(SHOULDER, (22, 22, 22)),
        create_capsule((178, 18, -180), (184, 20, -235), 17, radius),
        create_capsule((184, 20, -235), (196, 27, -440), radius),
        create_capsule((196, 27, -432), (198, 28, -463), 5.5, 11, (2.1, 1.3, 1)),
    ]


def _create_forearm(radius: float) -> list[Solid]:
    elbow, wrist, offset = np.add(ELBOW, (0, 0, -12)), np.array(WRIST), np.array([12, -4, 0])
    return [
        create_capsule(elbow - offset, wrist - offset, radius + 3, radius - 1),
        create_capsule(elbow + offset, wrist + offset, radius, 10),
    ]


def _create_sacrum() -> list[Solid]:
    midline = [(0, 22, -603), (0, 46, -630), (0, 66, -660), (0, 70, -690), (0, 60, -715)]
    radii = [15, 12, 8.5, 5, 3]
    body = [
        create_capsule(midline[i], midline[i + 1], radii[i], radii[i + 1], (2.2, 1, 0.8)) for i in range(4)
    ]
    alae = add_mirror_images(create_capsule((38, 34, -603), (28, 60, -652), 15, 8))
    foramina = [
        create_capsule((19 - i, 14 + 16 * i, -632 - 17 * i), (19 - i, 60 + 9 * i, -606 - 22 * i), 4)
        for i in range(3)
    ]
    return [*body, *alae, *mark_as_holes(*add_mirror_images(*foramina))]


def _create_hip() -> list[Solid]:
    crest = [
        (112, -42, -606),
        (130, -18, -572),
        (122, 18, -552),
        (92, 52, -556),
        (60, 70, -585),
        (58, 62, -628),
    ]
    obturator_ring = [
        (72, -12, -680),
        (40, -36, -698),
        (11, -44, -706),
        (14, -34, -728),
        (52, 22, -748),
        (68, 26, -690),
    ]
    acetabulum = create_ellipsoid(np.add(HIP, (-8, 2, 7)), (27, 31, 31))
    return [
        *create_capsule_fan((78, 12, -652), crest, 11, 4.5),
        *create_capsule_chain(crest, 6.5),
        *create_capsule_chain(obturator_ring, 8.5),
        create_capsule(obturator_ring[-2], obturator_ring[-1], 13),
        acetabulum,
        *mark_as_holes(create_capsule(HIP, np.add(HIP, (30, -6, -24)), 25)),
    ]


def _create_femur(radius: float) -> list[Solid]:
    return [
        create_ellipsoid(HIP, (22.5, 22.5, 22.5)),
        create_capsule(HIP, (124, 10, -716), 14, 17),
        create_capsule((136, 12, -697), (122, 6, -765), 15, radius + 2),
        create_ellipsoid((108, 18, -748), (9, 9, 11)),
        create_capsule((122, 6, -765), KNEE, radius),
    ]
