from dataclasses import replace

import numpy as np
import pytest

from boneatlas.articulated.propagation.constraints import (
    ConstraintConfig,
    constrain_atlas,
    find_spinal_joints,
)
from boneatlas.core.poses import TWIST_SIZE, create_rotation, create_translation, exp_twist
from support.block_bones import create_block_atlas


def create_named_atlas(names):
    atlas = create_block_atlas()
    return replace(
        atlas, bones=tuple(replace(bone, name=name) for bone, name in zip(atlas.bones, names, strict=True))
    )


def move_first_bone(pose):
    return np.array([pose, np.eye(4), np.eye(4)])


def compute_penalty(atlas, poses):
    constrained = constrain_atlas(atlas, ConstraintConfig())
    return constrained.articulation.compute_energy(poses)[0] - atlas.articulation.compute_energy(poses)[0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(("mandible", "skull", "C1"), [False, True]), (("T12", "L1", "L3"), [True, False])],
)
def test_find_spinal_joints_requires_consecutive_levels(names, expected):
    assert find_spinal_joints(create_named_atlas(names)).tolist() == expected


@pytest.mark.parametrize(
    ("names", "translation_mm", "rotation_deg", "is_possible"),
    [
        (("a", "b", "c"), 4, 0, True),  # The gap between the first two blocks is 4 mm.
        (("a", "b", "c"), 9, 0, False),
        (("a", "b", "c"), -9, 60, True),
        (("C3", "C4", "C5"), -1.5, 15, True),
        (("C3", "C4", "C5"), -5, 0, False),
        (("C3", "C4", "C5"), 0, 30, False),
        (("C1", "C2", "C3"), 0, 30, True),
    ],
)
def test_constrain_atlas_penalizes_only_impossible_postures(names, translation_mm, rotation_deg, is_possible):
    atlas = create_named_atlas(names)
    rotation = create_rotation(np.radians([0, 0, rotation_deg]), atlas.articulation.pivots[0])
    penalty = compute_penalty(atlas, move_first_bone(create_translation([0, 0, translation_mm]) @ rotation))
    assert penalty == pytest.approx(0) if is_possible else penalty > 100


@pytest.mark.parametrize("names", [("a", "b", "c"), ("C3", "C4", "C5")])
def test_compute_energy_of_a_constrained_articulation_has_the_gradient_of_its_energy(names):
    articulation = constrain_atlas(create_named_atlas(names), ConstraintConfig()).articulation
    poses = move_first_bone(create_translation([0.3, 0.2, 8.4]))
    steps = 1e-3 * np.eye(3 * TWIST_SIZE).reshape(-1, 3, TWIST_SIZE)[[5, TWIST_SIZE + 5]]
    differences = [
        articulation.compute_energy(poses @ exp_twist(step))[0]
        - articulation.compute_energy(poses @ exp_twist(-step))[0]
        for step in steps
    ]
    gradient = articulation.compute_energy(poses)[1][[5, TWIST_SIZE + 5]]
    assert gradient == pytest.approx(np.array(differences) / 2e-3, rel=0.1)
