"""Time label fusion against SimpleITK and CMTK, as whole processes that read and write the same files.

The masks are the whole-body phantom's skeleton, each with its own smooth displacement. One
skeleton fills less than 1 % of the volume, so shifted copies are added until 5 % is bone.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from boneatlas.common.options.fusion import LABEL_METHODS
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import get_thread_count
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap
from boneatlas.io.images import read_volume, write_volume
from boneatlas.metrics.overlap import compute_dice
from boneatlas.phantom import make_subject
from support.timing import measure_process

FULL_SHAPE = (207, 512, 512)
WAVELENGTH_MM = 150

SIMPLEITK_SCRIPT = """
import sys
import SimpleITK as sitk
masks = [sitk.ReadImage(path) for path in sys.argv[3:]]
if sys.argv[1] == "vote":
    fused = sitk.LabelVoting(masks, 0)
else:
    fused = sitk.STAPLE([mask > 0 for mask in masks], 1.0, 1, 11) > 0.5
sitk.WriteImage(fused, sys.argv[2], True)
"""
# The program that each method is compared with, and the speed-up factor that it should reach.
PEERS_AND_SPEEDUP_GOALS = {
    "vote": ("SimpleITK vote", 2),
    "sba": ("cmtk sba", 10),
    "g-simple": ("SimpleITK STAPLE", 4),
    "g-staple": ("SimpleITK STAPLE", 4),
    "l-staple": ("SimpleITK STAPLE", 2),
    "l-shp": ("SimpleITK STAPLE", 2),
}


def create_reference_labels(scale, bone_fraction, many_labels):
    labels = make_subject(0, "whole-body").labels
    shape = np.maximum(np.round(np.array(FULL_SHAPE) * scale), 8).astype(int)
    grid = labels.grid.with_spacing(labels.grid.spacing * labels.grid.shape / shape)
    array = single_skeleton = resample(labels, grid).array
    rng = np.random.default_rng(0)
    while np.mean(array > 0) < bone_fraction:
        shifts = [rng.integers(-length // 5, length // 5) for length in grid.shape[1:]]
        array = np.where(array > 0, array, np.roll(single_skeleton, shifts, axis=(1, 2)))
    return LabelMap(
        array if many_labels else (array > 0).view(np.uint8), Grid.axial(grid.shape, grid.spacing)
    )


def displace_labels(reference, error_mm, seed):
    """Apply sinusoidal shears, which displace the voxels smoothly and preserve their number."""
    rng, array, spacing = np.random.default_rng(seed), reference.array.copy(), reference.grid.spacing
    for shift_axis, wave_axis in ((2, 0), (1, 0), (0, 1), (2, 1)):
        phase = (
            2
            * np.pi
            * (np.arange(array.shape[wave_axis]) * spacing[wave_axis] / WAVELENGTH_MM + rng.random())
        )
        shifts = np.rint(rng.normal(0, error_mm) * 2**0.5 * np.sin(phase) / spacing[shift_axis]).astype(int)
        for plane, shift in zip(np.moveaxis(array, wave_axis, 0), shifts, strict=True):
            plane[:] = np.roll(plane, shift, shift_axis - (shift_axis > wave_axis))
    return reference.with_array(array)


def write_masks(directory, arguments):
    paths = [directory / f"mask_{index:03}.nii.gz" for index in range(arguments.atlases)]
    reference_path = directory / "truth.nii.gz"
    if not reference_path.exists():
        write_volume(
            create_reference_labels(arguments.scale, arguments.bone_fraction, arguments.many_labels),
            reference_path,
        )
    reference = read_volume(reference_path)
    for seed, path in enumerate(paths):
        if not path.exists():
            write_volume(displace_labels(reference, arguments.error_mm, seed), path)
    return reference, [str(path) for path in paths]


def build_fuse_command(method, output_path, masks):
    return [
        sys.executable,
        "-m",
        "boneatlas",
        "fuse",
        *masks,
        "--method",
        method,
        "--out",
        output_path,
        "--overwrite",
    ]


def run_benchmark(directory, arguments):
    reference, masks = write_masks(directory, arguments)
    output_path, label_count = str(directory / "fused.nii.gz"), str(reference.array.max() + 1)
    print(
        f"{len(masks)} masks of {reference.grid.shape[::-1]} voxels, "
        f"{np.mean(reference.array > 0):.1%} bone, "
        f"{reference.array.max()} labels, {get_thread_count()} threads"
    )
    peers = {
        "SimpleITK vote": [sys.executable, "-c", SIMPLEITK_SCRIPT, "vote", output_path, *masks],
        "SimpleITK STAPLE": [sys.executable, "-c", SIMPLEITK_SCRIPT, "staple", output_path, *masks],
    }
    if shutil.which("cmtk"):
        peers["cmtk sba"] = ["cmtk", "sba", "-n", label_count, "-o", output_path, *masks]
    selected_peers = (
        set() if arguments.no_peers else {PEERS_AND_SPEEDUP_GOALS[method][0] for method in arguments.methods}
    )
    commands = {name: command for name, command in peers.items() if name in selected_peers}
    commands |= {method: build_fuse_command(method, output_path, masks) for method in arguments.methods}
    warm_up_path = directory / "small.nii.gz"
    write_volume(reference.cropped(tuple(slice(n // 3, n // 2) for n in reference.grid.shape)), warm_up_path)
    for method in arguments.methods:
        # Fill the cache of compiled kernels, because only the first run on a machine compiles them.
        measure_process(*build_fuse_command(method, output_path, [warm_up_path, warm_up_path]))
    print(f"{'':18}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}{'Dice':>7}")
    seconds = {}
    for name, command in commands.items():
        seconds[name], cpu_seconds, peak_gb, _ = measure_process(*command)
        dice = compute_dice(read_volume(output_path).array > 0, reference.array > 0)
        peer, goal = PEERS_AND_SPEEDUP_GOALS.get(name, (None, None))
        ratio = f"  {seconds[peer] / seconds[name]:.1f} x {peer} (goal {goal})" if peer in seconds else ""
        print(f"{name:18}{seconds[name]:8.1f}{cpu_seconds:8.1f}{peak_gb:9.2f}{dice:7.3f}{ratio}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="scale of each axis of 512 x 512 x 207")
    parser.add_argument("--atlases", type=int, default=20)
    parser.add_argument(
        "--bone-share", dest="bone_fraction", type=float, default=0.05, help="0 gives a single skeleton"
    )
    parser.add_argument("--error-mm", type=float, default=2.0, help="typical size of each displacement")
    parser.add_argument(
        "--many-labels", action="store_true", help="one label per bone instead of binary masks"
    )
    parser.add_argument("--methods", nargs="+", choices=LABEL_METHODS, default=LABEL_METHODS)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="store the masks here, and reuse existing ones"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.keep or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        run_benchmark(directory, arguments)


if __name__ == "__main__":
    main()
