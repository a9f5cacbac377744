"""`propagate` on the real heads, whose CT and MR are already aligned rigidly on the skull.

python Testing/benchmarks/propagation_heads.py                      all heads, in every variant
python Testing/benchmarks/propagation_heads.py --cases held-out --variants aligned

That alignment is the reference for the skull only, because the neck bends between the scans. A vertebra is
scored by what is anatomically possible, and by the agreement of its pose between the variants.
"""

import argparse
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.errors import RegistrationError
from boneatlas.core.affine import transform_points
from boneatlas.core.poses import create_rotation, create_translation
from boneatlas.core.resampling import resample_antialiased
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io.images import read_ct, read_mr
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.propagate import propagate
from support.data import DATA, is_held_out

VARIANTS = ("aligned", "moved", "thick", "other-patient")
THICK_SLICE_MM = 5.0
MOVED_ROTATION_DEG = 12.0


def create_variant(variant, directory, other_directory, rng):
    """Return the rigid motion to apply to the CT, and the MR."""
    mr, motion = (
        read_mr((other_directory if variant == "other-patient" else directory) / "mr.nii.gz"),
        np.eye(4),
    )
    if variant == "moved":
        axis = rng.standard_normal(3)
        rotation = create_rotation(
            np.radians(MOVED_ROTATION_DEG) * axis / np.linalg.norm(axis), mr.grid.centre
        )
        motion = create_translation(rng.uniform(-300, 300, 3)) @ rotation
    if variant == "thick":
        mr = resample_antialiased(mr, mr.grid.with_spacing(np.array([THICK_SLICE_MM, *mr.grid.spacing[1:]])))
    return motion, mr


def compute_overlap_fraction(labels, value, points):
    """Return the fraction of `points` that lie in label `value`."""
    indices = np.rint(labels.grid.to_index(points[labels.grid.contains(points)])).astype(int)
    indices = indices.clip(0, np.array(labels.grid.shape) - 1)
    return np.count_nonzero(labels.array[tuple(indices.T)] == value) / len(points)


def score_poses(labels, poses, aligned_poses):
    """Return the worst value over the labelled bones of each measure. `poses` are by label value."""
    points = {value: labels.grid.to_world(np.argwhere(labels.array == value)[::3]) for value in poses}

    def compute_distance(value, reference):
        return np.linalg.norm(transform_points(poses[value] - reference, points[value]), axis=1).mean()

    spine = [value for value in poses if labels.names[value] in VERTEBRAE]
    spacing_changes, overlaps = [], []
    for upper, lower in pairwise(spine):
        posed_points = transform_points(np.linalg.solve(poses[upper], poses[lower]), points[lower])
        spacings = [
            np.linalg.norm(each.mean(0) - points[upper].mean(0)) for each in (points[lower], posed_points)
        ]
        spacing_changes.append(abs(spacings[1] - spacings[0]))
        overlaps.append(100 * compute_overlap_fraction(labels, upper, posed_points))
    measures = {
        "skull error (mm)": [
            compute_distance(value, np.eye(4)) for value in poses if labels.names[value] == "skull"
        ],
        "vertebra from the skull's alignment (mm)": [compute_distance(value, np.eye(4)) for value in spine],
        "change in the spacing of vertebrae (mm)": spacing_changes,
        "vertebra inside its neighbour (%)": overlaps,
        "bone from its pose in the aligned pair (mm)": [
            compute_distance(value, aligned_poses[value]) for value in poses if value in aligned_poses
        ],
    }
    return {name: max(values) for name, values in measures.items() if values}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", choices=("all", "tuning", "held-out"), default="all")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments = parser.parse_args()
    directories = [
        directory
        for directory in sorted((DATA / "head_mr_ct").glob("*/"))
        if arguments.cases in ("all", "held-out" if is_held_out(directory) else "tuning")
    ]
    scores, counts = defaultdict(lambda: defaultdict(list)), defaultdict(Counter)
    for index, directory in enumerate(directories):
        ct, aligned_poses = read_ct(directory / "ct.nii.gz"), {}
        labels = adapt(ct).labels
        for variant in arguments.variants:
            motion, mr = create_variant(
                variant, directory, directories[index - 1], np.random.default_rng(index)
            )
            moved_grid = ct.grid.moved(motion)
            try:
                result = propagate(
                    Volume(ct.array, moved_grid), mr, labels=LabelMap(labels.array, moved_grid, labels.names)
                )
            except RegistrationError:
                counts[variant]["refused runs"] += 1
                print(directory.name, variant, "refused", flush=True)
                continue
            poses = {bone.value: bone.pose @ motion for bone in result.bones if bone.state.is_labelled}
            case_scores = score_poses(labels, poses, aligned_poses)
            for name, score in case_scores.items():
                scores[variant][name].append(score)
            aligned_poses = poses if variant == "aligned" else aligned_poses
            counts[variant].update(f"{bone.state} bones" for bone in result.bones)
            counts[variant]["runs with warnings"] += bool(result.warnings)
            print(
                directory.name, variant, np.round(list(case_scores.values()), 1), *result.warnings, flush=True
            )
    for variant in arguments.variants:
        print(f"{variant}, {len(directories)} heads: {dict(counts[variant])}")
        for name, values in scores[variant].items():
            print(f"  {name}, worst of each head: median {np.median(values):.1f}, maximum {max(values):.1f}")


if __name__ == "__main__":
    main()
