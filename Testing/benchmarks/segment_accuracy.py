"""Leave-one-out accuracy of `segment` on the real sets."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from boneatlas import Preprocessing, evaluate, segment
from boneatlas.common.options.fusion import DEFAULT_METHOD, METHODS
from boneatlas.datasets.cases import find_cases
from boneatlas.multiatlas.preprocessing import PRESETS
from support.data import DATA

SETS = ("spine_mr", "thigh_mr_ct")
PREPROCESSINGS = PRESETS | {
    "denoise": Preprocessing(denoise=True),
    "quick-n4": Preprocessing(correct_bias=True, bias_shrink_factor=8, bias_iterations=30),
    "histograms": Preprocessing(match_histograms=True),
}
# A vertebra that is labelled one level too high or too low does not overlap its reference at all.
CORRECT_LEVEL_DICE_THRESHOLD = 0.5


def evaluate_leave_one_out(library, arguments):
    rows = []
    for case in find_cases(library)[:: arguments.every]:
        start = time.perf_counter()
        result = segment(
            case.mr,
            library,
            exclude=[case.name],
            method=arguments.method,
            registration=arguments.registration,
            preprocessing=PREPROCESSINGS[arguments.preprocess],
        )
        seconds = time.perf_counter() - start
        scores = evaluate(result.labels, case.labels or case.ct, case.mask)
        overall, used_count = scores.overall, sum(atlas.used for atlas in result.atlases)
        levels_correct = all(
            (bone.dice or 0) > CORRECT_LEVEL_DICE_THRESHOLD for bone in scores.bones.values()
        )
        rows.append((overall, levels_correct, seconds))
        print(
            f"{case.name:10} Dice {overall.dice:.3f}  {used_count:2} atlases  {seconds:4.1f} s  "
            f"fragments {overall.large_fragments} / {overall.reference_large_fragments}"
            + ("" if levels_correct else "  WRONG LEVEL"),
            flush=True,
        )
    overall_metrics, levels_correct, seconds = zip(*rows, strict=True)
    dice = [entry.dice for entry in overall_metrics]
    fragments = [
        sum(getattr(entry, name) for entry in overall_metrics)
        for name in ("large_fragments", "reference_large_fragments")
    ]
    levels = f"{sum(levels_correct)} of {len(rows)}" if len(scores.bones) > 1 else ""
    return (
        f"| `{library.name}` | {np.mean(dice):.3f} | {min(dice):.3f} | {levels} "
        f"| {np.mean([entry.mean_surface_distance_mm for entry in overall_metrics]):.2f} "
        f"| {fragments[0]} / {fragments[1]} | {np.median(seconds):.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--method", choices=METHODS, default=DEFAULT_METHOD)
    parser.add_argument("--registration", choices=("bone", "elastix"), default="bone")
    parser.add_argument("--preprocess", choices=PREPROCESSINGS, default="none")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth target")
    arguments = parser.parse_args()
    rows = [evaluate_leave_one_out(DATA / name, arguments) for name in arguments.sets]
    print(
        "\n| Set | Mean Dice | Minimum | Correct levels | Surface distance, mm "
        "| Fragments / reference | Seconds |"
    )
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
