"""Measure the latency of each command and each interface, and its scaling with voxel and atlas counts."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from boneatlas import evaluate, make_subject, write_population, write_volume
from boneatlas.datasets.cases import find_cases
from support.data import DATA, REPOSITORY
from support.timing import measure_boneatlas, measure_process

PYTHON_SCRIPT = "import sys, boneatlas; boneatlas.segment(*sys.argv[1:])"
SLICER_SCRIPT = """
import sys, time
from BoneAtlasFusion import BoneAtlasFusionLogic
timestamps = [time.perf_counter()]
mr = slicer.util.loadVolume(sys.argv[1])
timestamps.append(time.perf_counter())
bones = BoneAtlasFusionLogic().segment(mr, sys.argv[2], review=sys.argv[3] == "True")
timestamps.append(time.perf_counter())
bones.CreateClosedSurfaceRepresentation()
timestamps.append(time.perf_counter())
slicer.mrmlScene.Clear()
durations = [end - start for start, end in zip(timestamps, timestamps[1:])]
print("\\nloading {:.1f} s, segment {:.1f} s, surfaces {:.1f} s".format(*durations))
"""


def print_measurement(title, measurement, note=""):
    print(
        f"{title:58}{measurement.seconds:7.1f} s{measurement.cpu_seconds:7.1f} CPU"
        f"{measurement.peak_gb:6.2f} GB  {note}",
        flush=True,
    )


def create_linked_library(cases, count, directory):
    """Create a library of `count` symbolic links, which repeats `cases` if they are too few."""
    directory.mkdir()
    (directory / "labels.csv").symlink_to(cases[0].parent / "labels.csv")
    for number in range(count):
        (directory / f"{number:03}").symlink_to(cases[number % len(cases)])
    return directory


class LatencyBenchmark:
    def __init__(self, directory, phantom_directory):
        self.directory, self.phantom_directory = directory, phantom_directory or directory

    def prepare_phantoms(self, region, count, spacing_mm=None):
        directory = self.phantom_directory / f"{region} {spacing_mm or ''}".strip()
        if not directory.exists():
            write_population(directory, count, region, spacing_mm=spacing_mm)
        return [case.directory for case in find_cases(directory)]

    def create_temporary_path(self, name="out"):
        return Path(tempfile.mkdtemp(dir=self.directory), name)

    def time_command(self, title, *command, output_name="out", **environment):
        path = self.create_temporary_path(output_name)
        print_measurement(title, measure_boneatlas(*command, "--out", path, **environment))
        return path

    def time_segment(self, title, cases, count, *options):
        target, *atlas_cases = cases
        library = create_linked_library(atlas_cases, count, self.create_temporary_path())
        return self.time_command(title, "segment", target / "mr.nii.gz", "--atlases", library, *options)

    def measure_start_up(self):
        print_measurement("--version", measure_process(sys.executable, "-m", "boneatlas", "--version"))
        for title in ("demo, on a new install", "demo, second run"):
            cache_directories = {
                "NUMBA_CACHE_DIR": self.directory / "numba",
                "BONEATLAS_CACHE": self.create_temporary_path(),
            }
            self.time_command(title, "demo", **{name: str(path) for name, path in cache_directories.items()})

    def measure_commands(self):
        spines = [case.directory for case in find_cases(DATA / "spine_mr")]
        self.time_segment("segment, 1 spine atlas, --preprocess paper", spines, 1, "--preprocess", "paper")
        self.time_command("train, 6 spine CTs", "train", DATA / "spine_ct", output_name="atlas.npz")
        self.time_command("train, 17 spine MRs", "train", DATA / "spine_mr", output_name="atlas.npz")
        for region, count in (("neck", 5), ("whole-body", 21)):
            first, second, *_ = self.prepare_phantoms(region, count)
            ct, labels, pet, mr = (
                first / "ct.nii.gz",
                first / "labels.nii.gz",
                *map(self.create_temporary_path, ["x.nii.gz"] * 2),
            )
            write_volume(make_subject(0, region, 4.0).pet(), pet)
            write_volume(make_subject(0, region, pose_seed=1).mr, mr)
            self.time_command(f"adapt, {region}", "adapt", ct)
            self.time_command(f"propagate, {region}", "propagate", ct, mr)
            print_measurement(
                f"evaluate, {region}", measure_boneatlas("evaluate", labels, second / "labels.nii.gz")
            )
            self.time_command(f"mumap, {region}", "mumap", ct, "--like", pet, output_name="mu.nii.gz")
            self.time_command(
                f"pet-bias, {region}", "pet-bias", pet, "--reference", ct, "--test", second / "ct.nii.gz"
            )

    def measure_interfaces(self):
        script = self.create_temporary_path("script.py")
        script.write_text(SLICER_SCRIPT)
        host = (sys.executable, REPOSITORY / "Testing" / "run_in_host.py", script)
        for region, count in (("neck", 4), ("whole-body", 20)):
            cases = self.prepare_phantoms(region, count + 1)
            self.time_segment(f"segment, {region}, {count} atlases, empty cache", cases, count)
            output_directory = self.time_segment("  with a filled cache", cases, count)
            scores = evaluate(output_directory / "labels.nii.gz", cases[0] / "labels.nii.gz")
            print(f"  phantom Dice {scores.overall.dice:.3f}")
            inputs = (
                cases[0] / "mr.nii.gz",
                create_linked_library(cases[1:], count, self.create_temporary_path()),
            )
            print_measurement(
                "  from Python",
                measure_process(sys.executable, "-c", PYTHON_SCRIPT, *inputs, self.create_temporary_path()),
            )
            for review in (False, True):
                measurement = measure_process(*host, *inputs, review)
                print_measurement(
                    f"  in the Slicer host, review={review}",
                    measurement,
                    measurement.output.strip().splitlines()[-1],
                )

    def measure_voxels(self):
        for spacing_mm in (2.0, 2.0 / 10 ** (1 / 3)):
            cases = self.prepare_phantoms("neck", 5, round(spacing_mm, 3))
            self.time_segment(f"segment, neck at {spacing_mm:.2f} mm, 4 atlases, empty cache", cases, 4)
            self.time_segment("  with a filled cache", cases, 4)

    def measure_atlases(self):
        cases = self.prepare_phantoms("whole-body", 21)
        for count, note in (
            (20, "to fill the cache"),
            (20, "with a filled cache"),
            (200, "the cases repeated"),
        ):
            self.time_segment(f"segment, whole-body, {count} atlases, {note}", cases, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("start_up", "commands", "interfaces", "voxels", "atlases")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="store the phantoms here, and reuse existing ones"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["BONEATLAS_CACHE"] = f"{directory}/cache"
        benchmark = LatencyBenchmark(Path(directory), arguments.keep)
        # Fill the kernel cache, so that only the measurement of a new installation includes compilation.
        measure_boneatlas(
            "demo",
            "--out",
            benchmark.create_temporary_path(),
            BONEATLAS_CACHE=str(benchmark.create_temporary_path()),
        )
        for part in arguments.parts:
            getattr(benchmark, f"measure_{part}")()


if __name__ == "__main__":
    main()
