"""Accuracy and speed of `propagate` on real thighs and simulated necks, compared with elastix.

python Testing/benchmarks/propagation.py                           all parts
python Testing/benchmarks/propagation.py --parts peers --cases 2   timings, in a few minutes
"""

import argparse
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import propagation_peers as peers

from boneatlas.articulated.propagation.personalization import split_into_rigid_parts
from boneatlas.common.errors import BoneAtlasError
from boneatlas.core.affine import transform_points
from boneatlas.core.poses import create_translation
from boneatlas.core.resampling import reorient_to_canonical, resample, sample_volume
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_ct, read_mask, read_mr
from boneatlas.metrics.overlap import compute_dice
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.propagate import propagate
from support.data import DATA
from support.simulated_mr import simulate_bent_mr, simulate_moved_ct

MAX_ERROR_MM = 3.0
MIN_FRACTION_IN_FOV = 0.25
DICE_THRESHOLD = 0.75


@dataclass(frozen=True)
class TargetPoints:
    """Points in one bone inside the MR's field of view: their CT positions and their true MR positions."""

    name: str
    ct_points: np.ndarray
    mr_points: np.ndarray


def sample_target_points(pair):
    """Return the bones to score. In a thresholded thigh this is the largest component, with the femur."""
    bones = []
    for part in split_into_rigid_parts(pair.labels):
        if part.name in pair.poses:
            points = part.core_mask.grid.to_world(np.argwhere(part.core_mask.array)[::11])
            mr_points = transform_points(pair.poses[part.name], points)
            in_fov = pair.mr.grid.contains(mr_points)
            if in_fov.mean() >= MIN_FRACTION_IN_FOV:
                bones.append(TargetPoints(part.name, points[in_fov], mr_points[in_fov]))
    return bones


def generate_thigh_pairs(case_count, draw_count):
    for index, directory in list(enumerate(sorted((DATA / "thigh_mr_ct").glob("*/"))))[:case_count]:
        ct, mr = read_ct(directory / "ct.nii.gz"), read_mr(directory / "mr.nii.gz")
        for draw in range(draw_count):
            yield directory, simulate_moved_ct(ct, mr, np.random.default_rng([index, draw]))


def generate_neck_pairs(case_count, draw_count, weighting="t1"):
    for index, directory in list(enumerate(sorted((DATA / "neck_ct").glob("*/"))))[:case_count]:
        ct = reorient_to_canonical(read_ct(directory / "ct.nii.gz"))
        labels = adapt(ct).labels
        for draw in range(draw_count):
            yield directory, simulate_bent_mr(ct, labels, np.random.default_rng([index, draw]), weighting)


def try_propagate(pair, with_labels=True):
    """Return the result and its bones by name, or None and no bones if `propagate` rejects the pair."""
    try:
        result = propagate(pair.ct, pair.mr, labels=pair.labels if with_labels else None)
    except BoneAtlasError:
        return None, {}
    return result, {bone.name: bone for bone in result.bones}


def compute_residuals(bone, target):
    return (
        transform_points(bone.pose, target.ct_points) - target.mr_points if bone else np.full((1, 3), np.inf)
    )


def compute_mean_norm(vectors):
    return float(np.linalg.norm(vectors, axis=-1).mean())


def interpolate_positions(control_positions, grid, points):
    return np.column_stack(
        [sample_volume(Volume(control_positions[..., axis], grid), points) for axis in range(3)]
    )


def format_errors(values):
    return f"mean {np.mean(values):.2f}, median {np.median(values):.2f}, maximum {np.max(values):.2f} mm"


def score_thighs(case_count, draw_count):
    print("Real thighs, against the supplied alignment: CT rigidly moved and resampled, labels above 140 HU")
    rows = defaultdict(list)
    for directory, pair in generate_thigh_pairs(case_count, draw_count):
        bone, target = try_propagate(pair)[1].get("bone"), sample_target_points(pair)[0]
        if not bone or not bone.state.is_labelled:
            rows[directory.name].append((0, np.nan, np.nan))
            continue
        core, mask = (
            split_into_rigid_parts(pair.labels)[0].core_mask,
            read_mask(directory / "mask.nii.gz").array,
        )
        predicted, reference = (
            resample(Volume(core.array, core.grid.moved(pose)), pair.mr.grid).array & mask
            for pose in (bone.pose, pair.poses["bone"])
        )
        shaft_axis, residuals = (
            np.linalg.eigh(np.cov(target.mr_points.T))[1][:, -1],
            compute_residuals(bone, target),
        )
        axial_residuals = residuals @ shaft_axis
        rows[directory.name].append(
            (
                compute_dice(predicted, reference),
                compute_mean_norm(residuals - np.outer(axial_residuals, shaft_axis)),
                abs(axial_residuals).mean(),
            )
        )
    for name, case_rows in rows.items():
        print(
            f"  {name}  Dice",
            *(f"{row[0]:.2f}" for row in case_rows),
            " along",
            *(f"{row[2]:4.1f}" for row in case_rows),
        )
    scores = np.concatenate(list(rows.values()))
    detected = scores[scores[:, 0] > 0]
    print(
        f"  Dice of {DICE_THRESHOLD} or more in "
        f"{(scores[:, 0] >= DICE_THRESHOLD).sum()} of {len(scores)} runs"
    )
    print(f"  median Dice {np.median(scores[:, 0]):.2f}; not found in {len(scores) - len(detected)}")
    print(f"  across the shaft: {format_errors(detected[:, 1])}")
    print(f"  along the shaft: {format_errors(detected[:, 2])}")


def score_necks(case_count, draw_count, weighting):
    print(f"Simulated {weighting.upper()} necks, 4 mm oblique sagittal slices; bones found by `adapt`")
    successes, errors, field_errors, jacobians = [], [], [], []
    for directory, pair in generate_neck_pairs(case_count, draw_count, weighting):
        (result, bones), failures = try_propagate(pair), []
        for target in sample_target_points(pair):
            bone = bones.get(target.name)
            errors.append(compute_mean_norm(compute_residuals(bone, target)))
            if errors[-1] > MAX_ERROR_MM or not bone.state.is_labelled:
                failures.append(f"{target.name} {errors[-1]:.1f} mm, {bone.state if bone else 'rejected'};")
            if result:
                mapped_ct_points = interpolate_positions(
                    result.deformation.moving_positions, result.deformation.control_grid, target.mr_points
                )
                field_errors.append(compute_mean_norm(mapped_ct_points - target.ct_points))
        successes.append(not failures)
        jacobians += [result.deformation.compute_jacobians().min()] if result else []
        if failures:
            print(f"  {directory.name}, run {len(successes)}:", *failures, flush=True)
    print(f"  every bone labelled and within {MAX_ERROR_MM} mm in {sum(successes)} of {len(successes)} runs")
    print(f"  error inside bones, by their poses: {format_errors(errors)}")
    print(f"  by the dense deformation: {format_errors(field_errors)}; minimum Jacobian {min(jacobians):.2f}")


def compare_with_peers(title, pairs, with_labels, peer_names):
    print(f"{title}: error inside bones, and seconds per pair from images in memory")
    errors, seconds, rng = defaultdict(list), defaultdict(list), np.random.default_rng(0)

    def call_timed(name, function, *arguments):
        wall, cpu = time.perf_counter(), time.process_time()
        result = function(*arguments)
        seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))
        return result

    for _, pair in pairs:
        if not errors:
            try_propagate(pair, with_labels)  # This warm-up loads the compiled kernels.
        scored, bones = (
            sample_target_points(pair),
            call_timed("propagate", try_propagate, pair, with_labels)[1],
        )
        errors["propagate"].append(
            np.mean(
                [compute_mean_norm(compute_residuals(bones.get(target.name), target)) for target in scored]
            )
        )
        shift, direction = (
            np.mean([(target.mr_points - target.ct_points).mean(axis=0) for target in scored], axis=0),
            rng.normal(size=3),
        )
        start, control_grid = (
            create_translation(shift + peers.INITIAL_OFFSET_MM * direction / compute_mean_norm(direction)),
            pair.ct.grid.with_spacing(3.0),
        )
        for name in peer_names:
            transform = call_timed(name, peers.register_pair, pair, start, *peers.PEERS[name])
            field = (
                transform.moving_points(control_grid) if transform else np.full((*control_grid.shape, 3), 1e3)
            )
            errors[name].append(
                np.mean(
                    [
                        compute_mean_norm(
                            interpolate_positions(field, control_grid, target.ct_points) - target.mr_points
                        )
                        for target in scored
                    ]
                )
            )
    for name, pair_errors in errors.items():
        wall, cpu = np.mean(seconds[name], axis=0)
        print(
            f"  {name:28} {format_errors(pair_errors)}; "
            f"{wall:.1f} s, {cpu:.1f} s of CPU; {len(pair_errors)} pairs",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = ("thighs", "necks", "peers")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cases", type=int, help="use only this many cases of each set")
    parser.add_argument("--draws", type=int, default=5, help="random transforms per thigh")
    parser.add_argument("--neck-draws", type=int, default=17)
    parser.add_argument("--weighting", choices=("t1", "t2"), default="t1", help="of the simulated MR image")
    parser.add_argument("--peers", nargs="+", choices=peers.PEERS, default=list(peers.PEERS))
    arguments = parser.parse_args()
    if "thighs" in arguments.parts:
        score_thighs(arguments.cases, arguments.draws)
    if "necks" in arguments.parts:
        score_necks(arguments.cases, arguments.neck_draws, arguments.weighting)
    if "peers" in arguments.parts:
        print(peers.SETTINGS)
        compare_with_peers("Real thighs", generate_thigh_pairs(arguments.cases, 1), True, arguments.peers)
        title = "Simulated necks, with the time to segment the CT"
        compare_with_peers(
            title, generate_neck_pairs(arguments.cases, 1, arguments.weighting), False, arguments.peers
        )


if __name__ == "__main__":
    main()
