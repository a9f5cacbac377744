"""Measure the accuracy and speed of the articulated atlas. Bones that are not found are scored too."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import map_coordinates

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from boneatlas.common.anatomy import VERTEBRAE, get_colour
from boneatlas.common.errors import BoneAtlasError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import get_thread_count
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume
from boneatlas.datasets.cases import find_cases
from boneatlas.io.images import read_ct, read_volume, write_volume
from boneatlas.io.labels import read_labels
from boneatlas.metrics.comparison import compare_labels
from boneatlas.metrics.overlap import compute_dice
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.storage.articulated_atlas import read_articulated_atlas
from boneatlas.workflows.train import train
from support.data import DATA
from support.neck_checks import check_cord_in_canals, find_mislabelled_bones, find_neck_errors
from support.simulated_ct import bend_spine, simulate_ct
from support.timing import measure_boneatlas, measure_process
from tools.build_neck_atlas import is_held_out

SIMULATION_COUNT = 100
TILE_SHAPE = (300, 220)

GREEDY_SCRIPT = """
import sys
from picsl_greedy import Greedy3D
Greedy3D().execute("-threads {} -i {} {} -o {} -m NCC 2x2x2 -n 100x50x10".format(*sys.argv[1:]))
"""


def try_adapt(image, **options):
    """Return the result of `adapt`, or None if it rejects the image."""
    try:
        return adapt(image, **options)
    except BoneAtlasError:
        return None


def render_sagittal_tile(name, image, result):
    """Return a curved planar reformation along the spine, with the outlines and names of the bones."""
    spine = [bone for bone in result.bones if bone.name in VERTEBRAE and bone.state.is_labelled]
    centres = np.array(sorted((bone.centre_lps_mm for bone in spine), key=lambda centre: centre[2]))
    top, anterior = centres[:, 2].mean() + TILE_SHAPE[0] / 2, centres[:, 1].mean() - TILE_SHAPE[1] * 0.55
    z, y = np.meshgrid(top - np.arange(TILE_SHAPE[0]), anterior + np.arange(TILE_SHAPE[1]), indexing="ij")
    indices = image.grid.to_index(np.stack([np.interp(z, centres[:, 2], centres[:, 0]), y, z], axis=-1))
    indices = np.moveaxis(indices, -1, 0)
    window_min, window_max = (
        (-250, 950) if image.array.min() < -500 else (0, np.percentile(image.array, 99.5))
    )
    grey = map_coordinates(image.array, indices, float, order=1, cval=window_min)
    rgb = np.repeat(np.interp(grey, (window_min, window_max), (0, 255))[..., None], 3, axis=-1)
    labels = map_coordinates(result.labels.array, indices, order=0)
    edge = np.any([labels != np.roll(labels, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)
    for value, bone in result.labels.names.items():
        rgb[edge & (labels == value)] = 255 * np.array(get_colour(bone))
    tile = Image.fromarray(rgb.astype(np.uint8))
    draw = ImageDraw.Draw(tile)
    draw.text((2, 2), name, fill="yellow")
    for bone in spine:
        draw.text(
            (bone.centre_lps_mm[1] - anterior - 45, top - bone.centre_lps_mm[2] - 5), bone.name, "white"
        )
    return tile


def evaluate_held_out_necks(tiles):
    atlas, cases = (
        read_articulated_atlas(),
        [case for case in find_cases(DATA / "neck_ct_coarse") if is_held_out(case)],
    )
    pass_count, scores, cord_checks = 0, [], []
    for case in cases:
        ct, organs = read_ct(case.ct), case.directory / "organs.nii.gz"
        organs = read_volume(organs) if organs.exists() else None
        result = try_adapt(ct, atlas=atlas)
        errors = find_neck_errors(result, organs) if result else ["rejected"]
        if case.labels:
            value = atlas.get_bone_index("mandible") + 1
            scores.append(
                compute_dice(result.labels.array == value, case.read_labels().array > 0) if result else 0
            )
            errors += [f"mandible Dice {scores[-1]:.2f}"] * (scores[-1] <= 0.65)
        if result:
            tiles.append(render_sagittal_tile(case.name, ct, result))
            cord_checks += check_cord_in_canals(result, organs).values() if organs else []
        pass_count += not errors
        if errors:
            print(f"  {case.name}: {'; '.join(errors)}")
    print(
        f"  {pass_count} of {len(cases)} pass (goal: 95 %); "
        f"cord in {sum(cord_checks)} of {len(cord_checks)} canals"
    )
    print(f"  {len(scores)} mandibles: median Dice {np.median(scores):.3f}, minimum {min(scores):.3f}")


def evaluate_high_resolution_necks(tiles):
    for case in find_cases(DATA / "neck_ct"):
        ct = read_ct(case.ct)
        result = adapt(ct)
        tiles.append(render_sagittal_tile(case.name, ct, result))
        states = ", ".join(f"{bone.name} {bone.state}" for bone in result.bones if bone.state != "whole")
        print(
            f"  {case.name}: {'; '.join(find_neck_errors(result)) or 'plausible'} "
            f"({states or 'none truncated'})"
        )


def train_leave_one_out(modality):
    cases = find_cases(DATA / f"spine_{modality}")
    loaded = [(read_volume(getattr(case, modality)), read_labels(case.labels)) for case in cases]
    for case, pair in zip(cases, loaded, strict=True):
        yield (
            case.name,
            *pair,
            train([other for other in loaded if other is not pair], modality=modality).atlas,
        )


def evaluate_spine_ct(tiles):
    bone_metrics = []
    for name, ct, reference, atlas in train_leave_one_out("ct"):
        result = adapt(ct, atlas=atlas)
        tiles.append(render_sagittal_tile(name, ct, result))
        by_bone = compare_labels(result.labels, reference).bones
        bone_metrics += [by_bone[bone] for bone in reference.names.values() if bone in atlas.names]
    scores = [metrics.dice for metrics in bone_metrics]
    distance = np.mean([metrics.mean_surface_distance_mm or np.inf for metrics in bone_metrics])
    print(
        f"  {len(scores)} vertebrae: mean Dice {np.mean(scores):.3f} (goal: 0.90), minimum {min(scores):.3f}"
    )
    print(f"  mean surface distance {distance:.2f} mm (goal: 0.6)")


def evaluate_spine_mr(tiles):
    level_errors, scores, case_count = {"dynamic": [], "plain": []}, {"dynamic": [], "plain": []}, 0
    for name, mr, reference, atlas in train_leave_one_out("mr"):
        case_count += 1
        for strategy in level_errors:
            result = try_adapt(mr, atlas=atlas, strategy=strategy)
            level_errors[strategy] += [name] * (not result or bool(find_mislabelled_bones(result, reference)))
            by_bone = compare_labels(result.labels, reference).bones if result else {}
            scores[strategy] += [by_bone[bone].dice if result else 0 for bone in reference.names.values()]
            if result and strategy == "dynamic":
                tiles.append(render_sagittal_tile(name, mr, result))
    for strategy, names in level_errors.items():
        print(
            f"  {strategy}: {len(names)} of {case_count} with a level error {names}; "
            f"Dice {np.mean(scores[strategy]):.3f}"
        )


def evaluate_simulated_necks(tiles):
    atlas, spines = (
        read_articulated_atlas(),
        [case.read_labels() for case in find_cases(DATA / "neck_labels_test_only")],
    )
    level_errors = {"dynamic": [], "plain": []}
    for seed in range(SIMULATION_COUNT):
        rng = np.random.default_rng(seed)
        ct, reference = simulate_ct(bend_spine(spines[seed % len(spines)], rng), rng)
        for strategy in level_errors:
            result = try_adapt(ct, atlas=atlas, strategy=strategy)
            level_errors[strategy] += [seed] * (not result or bool(find_mislabelled_bones(result, reference)))
            if result and strategy == "dynamic" and (seed < 8 or seed in level_errors[strategy]):
                tiles.append(render_sagittal_tile(f"simulated {seed}", ct, result))
    for strategy, seeds in level_errors.items():
        print(
            f"  {strategy}: {SIMULATION_COUNT - len(seeds)} of {SIMULATION_COUNT} without a level error; "
            f"failed {seeds}"
        )


def evaluate_rejection(tiles):
    cases = [*find_cases(DATA / "thigh_mr_ct"), *find_cases(DATA / "spine_ct")]
    atlas = read_articulated_atlas()
    accepted = [case.name for case in cases if try_adapt(read_ct(case.ct), atlas=atlas)]
    print(
        f"  {len(cases) - len(accepted)} of {len(cases)} CTs of other anatomy rejected; accepted {accepted}"
    )


def measure_speed(tiles):
    """Time `adapt` and greedy, which registers another neck, pre-aligned at C4, without an affine stage."""
    cases = find_cases(DATA / "neck_ct")
    scans = [reorient_to_canonical(read_ct(case.ct)) for case in cases]
    centres = [next(bone.centre_lps_mm for bone in adapt(ct).bones if bone.name == "C4") for ct in scans]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for index, case in enumerate(cases):
            other, grid = 0 if index else 1, read_volume(case.ct).grid
            shifted = grid.moved(create_affine_matrix(np.eye(3), centres[other] - centres[index]))
            write_volume(
                Volume(resample(scans[other], shifted, fill=-1000).array, grid), directory / "moving.nii"
            )
            boneatlas_run = measure_boneatlas("adapt", case.ct, "--out", directory / "out", "--overwrite")
            greedy_run = measure_process(
                sys.executable,
                "-c",
                GREEDY_SCRIPT,
                get_thread_count(),
                case.ct,
                directory / "moving.nii",
                directory / "warp.nii",
            )
            print(
                f"  {case.name}: adapt {boneatlas_run.seconds:.1f} s ({boneatlas_run.cpu_seconds:.1f} CPU), "
                f"greedy {greedy_run.seconds:.1f} s "
                f"({greedy_run.cpu_seconds:.1f} CPU); ratio {boneatlas_run.seconds / greedy_run.seconds:.2f} "
                f"({boneatlas_run.cpu_seconds / greedy_run.cpu_seconds:.2f} CPU; goal: 0.33)"
            )
        for spacing in ((1.25, 0.98, 0.98), (1.0, 0.49, 0.49)):
            grid = Grid.axial((300, 512, 512), spacing)
            grid = grid.moved(
                create_affine_matrix(np.eye(3), scans[0].grid.centre + np.array([0, 0, 36]) - grid.centre)
            )
            large = resample(scans[0], grid, fill=-1000).array.astype(np.int16)
            write_volume(Volume(large, grid), directory / "large.nii.gz")
            wall_seconds, cpu_seconds, peak_gb, _ = measure_boneatlas(
                "adapt", directory / "large.nii.gz", "--out", directory / "large", "--overwrite"
            )
            print(
                f"  512 x 512 x 300 at {spacing[::-1]} mm: {wall_seconds:.1f} s "
                f"({cpu_seconds:.1f} CPU), {peak_gb:.2f} GB"
            )


PARTS = {
    "coarse": evaluate_held_out_necks,
    "fine": evaluate_high_resolution_necks,
    "spine-ct": evaluate_spine_ct,
    "spine-mr": evaluate_spine_mr,
    "simulated": evaluate_simulated_necks,
    "refusal": evaluate_rejection,
    "speed": measure_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="write a sagittal montage for each part")
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(part, flush=True)
        tiles = []
        PARTS[part](tiles)
        if tiles and arguments.pictures:
            column_count = min(len(tiles), 8)
            montage = Image.new(
                "RGB", (column_count * TILE_SHAPE[1], -(-len(tiles) // column_count) * TILE_SHAPE[0])
            )
            for index, tile in enumerate(tiles):
                montage.paste(
                    tile, (index % column_count * TILE_SHAPE[1], index // column_count * TILE_SHAPE[0])
                )
            arguments.pictures.mkdir(parents=True, exist_ok=True)
            montage.save(arguments.pictures / f"{part}.png")


if __name__ == "__main__":
    main()
