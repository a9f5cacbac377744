"""Soft tissue and air in the rest posture. Each solid moves rigidly with one bone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from boneatlas.phantom.skeleton import (
    CRANIAL_CAVITY,
    ELBOW,
    HIP,
    KNEE,
    NASAL_CAVITY,
    SHOULDER,
    SIDE_TRANSFORMS,
    WRIST,
)
from boneatlas.phantom.solids import (
    Solid,
    add_mirror_images,
    create_capsule,
    create_capsule_chain,
    create_ellipsoid,
    create_elliptic_cylinder,
    transform_solids,
)
from boneatlas.phantom.spine import Vertebra
from boneatlas.phantom.tissues import Tissue

type SolidsByBone = dict[str, list[Solid]]

# Each row is a cross-section: its bone, the y and z of its centre, its half width and its half depth, in mm.
_TRUNK_SECTIONS = (
    ("T3", 12, -172, 112, 72),
    ("T6", 0, -255, 146, 110),
    ("T10", -4, -345, 146, 112),
    ("L2", -10, -440, 138, 100),
    ("L4", -8, -525, 134, 90),
    ("sacrum", 6, -600, 146, 90),
    ("sacrum", 14, -690, 152, 84),
)


@dataclass(frozen=True, eq=False)
class Organ:
    """A shape and its layers: each tissue, with the depth below the surface in mm at which it begins."""

    solids: SolidsByBone
    layers: Sequence[tuple[Tissue, float]]
    blend_mm: float = 3.0


def create_organs(spine: dict[str, Vertebra], rng: np.random.Generator) -> list[Organ]:
    """Return the organs in drawing order: later organs overwrite earlier ones."""
    return [
        *_create_soft_tissue(rng),
        *_create_neck_organs(spine),
        *_create_trunk_organs(rng),
        *_create_nervous_system_and_discs(spine),
        *_create_airway(rng),
    ]


def _create_uniform_organ(tissue: Tissue, solids: SolidsByBone) -> Organ:
    return Organ(solids, [(tissue, 0)])


def _create_soft_tissue(rng: np.random.Generator) -> list[Organ]:
    fat_mm, muscle_scale = rng.uniform(6, 20), rng.uniform(0.92, 1.12)
    head = {
        "skull": [
            *(solid.dilate(9) for solid in CRANIAL_CAVITY),
            create_ellipsoid((0, -42, 20), (65, 58, 62)),
            create_capsule((0, -93, 56), (0, -108, 16), 9, 10),
        ],
        "mandible": [create_ellipsoid((0, -50, -28), (50, 48, 34))],
        "C3": [create_capsule((0, 14, 5), (0, 4, -60), 54 * muscle_scale, 49 * muscle_scale)],
        "C6": [create_capsule((0, 4, -60), (0, 14, -125), 49 * muscle_scale, 56 * muscle_scale)],
    }
    body: SolidsByBone = {}
    for (bone, *top, width, depth), (_, *bottom, next_width, next_depth) in pairwise(_TRUNK_SECTIONS):
        stretch = (1, (depth + next_depth) / (width + next_width), 0.4)
        body[bone] = [create_capsule((0, *top), (0, *bottom), width, next_width, stretch)]
    limbs = {
        "scapula": [
            create_capsule((40, 30, -135), (165, 18, -166), 36, 40),
            create_ellipsoid((98, 68, -230), (52, 38, 92)),
        ],
        "humerus": [
            create_capsule(np.add(SHOULDER, (8, 0, -14)), ELBOW, 42 * muscle_scale, 33 * muscle_scale)
        ],
        "forearm": [create_capsule(ELBOW, WRIST, 36 * muscle_scale, 26)],
        "femur": [create_capsule(np.add(HIP, (6, 10, -50)), KNEE, 76 * muscle_scale, 46 * muscle_scale)],
    }
    body |= {
        f"{side} {bone}": transform_solids(limbs[bone], side_transform)
        for bone in limbs
        for side, side_transform in SIDE_TRANSFORMS.items()
    }
    subcutaneous_fat = {bone: [solid.dilate(2.5 + fat_mm / 4) for solid in head[bone]] for bone in head}
    subcutaneous_fat |= {
        bone: [solid.dilate(fat_mm * (0.6 if " " in bone else 1)) for solid in body[bone]] for bone in body
    }
    return [Organ(subcutaneous_fat, [(Tissue.FAT, 0)], 12), Organ(head | body, [(Tissue.MUSCLE, 0)], 8)]


def _create_neck_organs(spine: dict[str, Vertebra]) -> list[Organ]:
    """Return muscles, vessels and eyes in thin sheaths of fat, which registration can mistake for marrow."""
    muscles = {
        "C4": add_mirror_images(
            create_capsule((46, 6, -8), (30, -26, -105), 9), create_capsule((20, 46, -12), (22, 48, -100), 12)
        ),
        "mandible": [create_ellipsoid((0, -55, -20), (20, 26, 15))],
    }
    for name in ("T3", "T6", "T9", "T12", "L3"):
        vertebra = spine[name]
        top, bottom = [
            vertebra.transform_point(23, vertebra.canal_y + 25, direction * 1.3 * vertebra.pitch)
            for direction in (1, -1)
        ]
        muscles[name] = add_mirror_images(create_capsule(top, bottom, 14))
    vessels = {"C5": add_mirror_images(create_capsule((29, -10, -25), (24, -14, -135), 6.5))}
    eyes = {"skull": add_mirror_images(create_ellipsoid((30, -80, 49), (16, 17, 16)))}
    return [
        Organ(muscles, [(Tissue.FAT, 0), (Tissue.MUSCLE, 2)], 8),
        Organ(vessels, [(Tissue.FAT, 0), (Tissue.BLOOD, 2.5)]),
        Organ(eyes, [(Tissue.FAT, 0), (Tissue.FLUID, 4.5)]),
    ]


def _create_trunk_organs(rng: np.random.Generator) -> list[Organ]:
    diaphragm_offset, organ_scale = rng.uniform(-15, 15), rng.uniform(0.9, 1.08, 3)
    lungs = add_mirror_images(
        create_capsule((40, 4, -172), (62, 2, -250), 22, 46, (1, 1.55, 1)),
        create_capsule((62, 2, -250), (68, 0, -345 + diaphragm_offset), 46, 50, (1, 1.55, 0.7)),
    )
    abdominal_fat = create_capsule((0, -20, -410), (0, -22, -560), 112, 92, (1, 0.6, 0.6))
    liver = [
        create_ellipsoid((-52, -8, -392 + diaphragm_offset), (68, 76, 62)),
        create_ellipsoid((10, -48, -385), (60, 36, 30)),
    ]
    spleen = create_ellipsoid((76, 16, -385 + diaphragm_offset), (28, 40, 44))
    bowel = rng.uniform((-75, -58, -600), (75, -30, -460), (14, 3))
    aorta = [(5, -30, -275), (5, -22, -215), (20, 12, -215), (22, 20, -320), (10, 4, -410), (4, -20, -530)]
    heart = create_ellipsoid((20, -40, -312), (56, 44, 48) * organ_scale)
    return [
        _create_uniform_organ(Tissue.FAT, {"L2": [abdominal_fat]}),
        Organ({"T6": lungs}, [(Tissue.LUNG, 0)], 8),
        Organ({"T10": [*liver, spleen]}, [(Tissue.LIVER, 0)], 12),
        Organ({"T7": [heart]}, [(Tissue.FAT, 0), (Tissue.HEART, 3), (Tissue.BLOOD, 14)]),
        _create_uniform_organ(Tissue.BLOOD, {"T8": create_capsule_chain(aorta, 11)}),
        _create_uniform_organ(
            Tissue.KIDNEY,
            {"L2": add_mirror_images(create_capsule((58, 30, -440), (68, 20, -492), 22 * organ_scale[0]))},
        ),
        _create_uniform_organ(
            Tissue.MUSCLE, {"L4": add_mirror_images(create_capsule((32, 18, -460), (52, -4, -610), 10, 19))}
        ),
        _create_uniform_organ(Tissue.BOWEL, {"L4": create_capsule_chain(bowel, 12)}),
        _create_uniform_organ(
            Tissue.AIR, {"L4": [create_ellipsoid(bend, rng.uniform(7, 13, 3)) for bend in bowel[::2]]}
        ),
        _create_uniform_organ(
            Tissue.URINE, {"sacrum": [create_ellipsoid((0, -8, -676), (34, 28, 26) * organ_scale)]}
        ),
    ]


def _create_nervous_system_and_discs(spine: dict[str, Vertebra]) -> list[Organ]:
    canal, discs = {}, {}
    for name, vertebra in spine.items():
        top, bottom = [(0, vertebra.canal_y, direction * vertebra.pitch / 2) for direction in (1, -1)]
        canal[name] = [
            create_capsule(top, bottom, 7.5, stretch=(vertebra.canal_half_width / 9, 1, 1)).apply_transform(
                vertebra.frame
            )
        ]
        if name != "C1":
            disc = create_elliptic_cylinder(
                (0, 0, -vertebra.pitch / 2),
                vertebra.half_width,
                vertebra.half_depth,
                vertebra.disc_height + 4,
            )
            discs[name] = [disc.apply_transform(vertebra.frame)]
    brain = [*CRANIAL_CAVITY, create_capsule((0, 16, 5), (0, 2, 55), 9, 14)]
    ventricles = add_mirror_images(*create_capsule_chain([(8, -38, 92), (11, -8, 102), (20, 26, 88)], 5.5))
    return [
        Organ(canal, [(Tissue.FLUID, 0), (Tissue.WHITE_MATTER, 4)], 1),
        Organ({"skull": brain}, [(Tissue.FLUID, 0), (Tissue.GREY_MATTER, 3), (Tissue.WHITE_MATTER, 13)]),
        _create_uniform_organ(Tissue.FLUID, {"skull": ventricles}),
        Organ(discs, [(Tissue.DISC, 0)], 1),
    ]


def _create_airway(rng: np.random.Generator) -> list[Organ]:
    radius = rng.uniform(6.5, 9)
    airway = {
        "skull": [NASAL_CAVITY, *add_mirror_images(create_ellipsoid((23, -72, 17), (9, 11, 10)))],
        "C3": create_capsule_chain([(0, -36, 10), (0, -26, -20), (0, -28, -75)], radius - 1, (1.5, 1, 1)),
        "T1": create_capsule_chain([(0, -28, -75), (0, -22, -125), (0, -6, -175)], radius),
        "T4": [
            create_capsule((0, -6, -175), (0, 6, -232), radius),
            *add_mirror_images(create_capsule((0, 6, -232), (36, 8, -262), 6)),
        ],
    }
    return [_create_uniform_organ(Tissue.AIR, airway)]
