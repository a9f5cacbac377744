"""Compare `segment` and `fuse` with other programs, as whole processes with the same threads and inputs."""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import segment_peers

from boneatlas import Preprocessing, read_ct, read_mr, read_volume, resample, write_population, write_volume
from boneatlas.common.progress import ignore_progress
from boneatlas.core.parallel import get_thread_count
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.datasets.cases import find_cases, threshold_bone
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.datasets.sources import CaseSource
from boneatlas.metrics.overlap import compute_dice
from boneatlas.multiatlas.register import register_library
from support.data import DATA
from support.timing import measure_boneatlas, measure_process

# The counts are small, because the other programs together take minutes for each pair of images.
ATLAS_COUNTS = {"spine_mr": 6, "thigh_mr_ct": 4, "neck_ct_coarse": 4, "whole-body": 3}
BONEATLAS = "boneatlas"
PEER_COMMAND = (sys.executable, segment_peers.__file__)


def prepare_library(name, count, directory):
    if name == "whole-body":
        write_population(directory / name, count, name)
    elif name == "neck_ct_coarse":
        for case in find_cases(DATA / name)[:count]:
            ct, case_directory = read_ct(case.ct), directory / name / case.name
            case_directory.mkdir(parents=True)
            # Values in HU would be rejected as a CT given in place of an MR.
            write_volume(ct.with_array(ct.array.clip(-200, 1200) + 200), case_directory / "mr.nii.gz")
            write_volume(threshold_bone(ct), case_directory / "labels.nii.gz")
    else:
        return DATA / name
    return directory / name


class TargetComparison:
    """One target, with the cases that follow it as atlases."""

    def __init__(self, target, atlases, directory):
        self.target, self.atlases, self.directory, self.library = (
            target,
            atlases,
            directory,
            directory / "library",
        )
        self.library.mkdir()
        for path in [*(case.directory for case in atlases), *target.directory.parent.glob("labels.csv")]:
            (self.library / path.name).symlink_to(path)
        target_atlas = CaseSource(target).load_atlas()
        self.grid = target_atlas.mr.grid
        self.reference = resample(target_atlas.labels, self.grid).array > 0
        self.valid = resample(target_atlas.valid_mask, self.grid).array if target_atlas.valid_mask else True

    def score_labels(self, labels, atlas_mask=None):
        """Return the Dice of all bone, inside the target's valid mask and `atlas_mask`."""
        scored_mask = self.valid & (True if atlas_mask is None else resample(atlas_mask, self.grid).array > 0)
        return (
            compute_dice((resample(labels, self.grid).array > 0) & scored_mask, self.reference & scored_mask)
            or 0.0
        )

    def run_boneatlas(self):
        """Return the scores and times of boneatlas. The single-atlas Dice includes rejected atlases."""
        output_path, cache = self.directory / BONEATLAS, {"BONEATLAS_CACHE": str(self.directory / "cache")}
        command = ("segment", self.target.mr, "--atlases", self.library, "--out", output_path, "--overwrite")
        measure_boneatlas(*command)  # This warm-up compiles the kernels.
        cold, warm = measure_boneatlas(*command, **cache), measure_boneatlas(*command, **cache)
        mr = reorient_to_canonical(read_mr(self.target.mr))
        library = register_library(
            mr, AtlasLibrary.from_cases(self.atlases), "bone", Preprocessing(), {}, ignore_progress
        )
        single_atlas_dice = [
            self.score_labels(entry.warp_labels(mr.grid), entry.warp_valid_mask(mr.grid))
            for entry in library.atlases.values()
        ]
        fused = self.score_labels(read_volume(output_path / "labels.nii.gz"))
        return {
            "single": np.mean(single_atlas_dice),
            "l-image": fused,
            "seconds": warm.seconds,
            "cold": cold.seconds,
        }

    def run_peer(self, peer):
        output_path = self.directory / peer
        output_path.mkdir()
        run = measure_process(*PEER_COMMAND, "segment", peer, self.target.mr, self.library, output_path)
        single_atlas_dice = [
            self.score_labels(read_volume(case / "labels.nii.gz"), read_volume(case / "mask.nii.gz"))
            for case in segment_peers.list_case_directories(output_path)
        ]
        return {
            "single": sum(single_atlas_dice) / len(self.atlases),
            "vote": self.score_labels(read_volume(output_path / "vote.nii.gz")),
            "staple": self.run_peer_fusion("staple", output_path)[0] if single_atlas_dice else 0,
            "seconds": run.seconds - float(run.output.split()[-1]),
        }

    def run_peer_fusion(self, method, warped):
        output_path = self.directory / "fused.nii.gz"
        seconds = measure_process(*PEER_COMMAND, "fuse", method, self.target.mr, warped, output_path).seconds
        return self.score_labels(read_volume(output_path)), seconds

    def compare_fusions(self):
        """Return the Dice and seconds of joint label fusion and of `l-image`, on the same warped atlases."""
        warped, output_path = self.directory / "warped", self.directory / "fused"
        measure_boneatlas("register", self.target.mr, "--atlases", self.library, "--out", warped)
        seconds = measure_boneatlas("fuse", warped, "--target", self.target.mr, "--out", output_path).seconds
        return (
            *self.run_peer_fusion("joint", warped),
            self.score_labels(read_volume(output_path / "labels.nii.gz")),
            seconds,
        )


def compare_programs(name, arguments, directory):
    targets, count = arguments.targets, arguments.atlases or ATLAS_COUNTS[name]
    cases, comparisons = find_cases(prepare_library(name, max(targets, count + 1), directory)), []
    for first in range(0, len(cases), len(cases) // targets)[:targets]:
        target, *atlases = (cases * 2)[first : first + count + 1]
        comparisons.append(TargetComparison(target, atlases, Path(tempfile.mkdtemp(dir=directory))))
    results = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        for program in (BONEATLAS, *arguments.peers):
            for key, value in (
                comparison.run_boneatlas() if program == BONEATLAS else comparison.run_peer(program)
            ).items():
                results[program][key].append(value)
    has_joint = arguments.peers and not arguments.no_joint
    if has_joint:
        best = max(arguments.peers, key=lambda peer: sum(results[peer]["single"]))
        results[best]["joint"] = [
            comparison.run_peer_fusion("joint", comparison.directory / best)[0] for comparison in comparisons
        ]
    means = {
        program: {key: np.mean(values) for key, values in row.items()} for program, row in results.items()
    }
    print(
        f"\n{name}: {', '.join(comparison.target.name for comparison in comparisons)}, "
        f"with {count} atlases each"
    )
    print("| Program | Single atlas | Best fusion | Seconds | Relative time |\n" + "|---" * 5 + "|")
    for program, row in means.items():
        fusion = max(row.keys() & {"l-image", "vote", "staple", "joint"}, key=row.get)
        cells = f"{row['single']:.3f} | {row[fusion]:.3f} ({fusion}) | {row['seconds']:.1f}"
        print(f"| {program} | {cells} | {row['seconds'] / means[BONEATLAS]['seconds']:.1f} |", flush=True)
    print(f"With an empty atlas cache, {BONEATLAS} takes {means[BONEATLAS]['cold']:.1f} s.")
    if has_joint:
        fusion_results = np.mean([comparison.compare_fusions() for comparison in comparisons], axis=0)
        print(
            "On the same registrations: joint {:.3f} in {:.1f} s, l-image {:.3f} in {:.1f} s".format(
                *fusion_results
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    peers = list(segment_peers.REGISTRATIONS)
    parser.add_argument(
        "--parts", nargs="+", choices=[*ATLAS_COUNTS, "fuse"], default=[*ATLAS_COUNTS, "fuse"]
    )
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--targets", type=int, default=1, metavar="N")
    parser.add_argument("--atlases", type=int, metavar="N")
    parser.add_argument("--no-joint", action="store_true", help="omit joint label fusion, which is slowest")
    arguments = parser.parse_args()
    print(f"{get_thread_count()} threads", *map(": ".join, segment_peers.SETTINGS.items()), sep="\n")
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["BONEATLAS_CACHE"] = f"{directory}/cache"
            if part == "fuse":
                print(measure_process(sys.executable, Path(__file__).with_name("fusion_speed.py")).output)
            else:
                compare_programs(part, arguments, Path(directory))


if __name__ == "__main__":
    main()
