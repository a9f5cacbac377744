"""How well the `quality` of `segment` predicts its error, in good and deliberately spoiled runs.

Each target of the real sets is segmented with the cases that follow it, once as it is and once spoiled.
Every run appends its Dice, verdict and evidence to a file of JSON lines, and is not repeated.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).parents[1]))

from boneatlas import BoneAtlasError, evaluate, read_mr, segment
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.library import AtlasLibrary
from support.data import DATA, is_held_out

# The library of each set. The mixed spines have other contrasts than their atlases.
LIBRARY_BY_SET = {
    "thigh_mr_ct": "thigh_mr_ct",
    "spine_mr": "spine_mr",
    "spine_mr_mixed": "spine_mr",
    "head_mr_ct": "head_mr_ct",
}
ATLAS_COUNT, SPOILED_ATLAS_COUNT = 6, 4
BAD_DICE, GOOD_DICE = 0.7, 0.85


def add_noise(mr):
    noise = np.random.default_rng(0).normal(0, 0.4 * np.percentile(mr.array, 99), (2, *mr.grid.shape))
    return np.hypot(mr.array + noise[0], noise[1])


def blur_image(mr):
    return ndimage.gaussian_filter(mr.array, 3.5 / mr.grid.spacing)


def add_motion_ghost(mr):
    return (mr.array + ndimage.shift(mr.array, 7 / mr.grid.spacing, order=0, mode="nearest")) / 2


def suppress_bright_tissue(mr):
    """Make the brightest tissue dark, as fat suppression does."""
    threshold = np.percentile(mr.array[mr.array > mr.array.mean() / 2], 55)
    return np.where(mr.array < threshold, mr.array, np.maximum(2 * threshold - mr.array, 0.3 * threshold))


SPOILERS = (add_noise, blur_image, add_motion_ghost, suppress_bright_tissue)


def score_run(case, atlas_cases, spoiler):
    mr = read_mr(case.mr)
    if spoiler:
        mr = mr.with_array(spoiler(mr.with_array(mr.array.astype(np.float32))).astype(np.float32))
    try:
        result = segment(mr, AtlasLibrary.from_cases(atlas_cases))
    except BoneAtlasError as error:
        return {"quality": "refused", "dice": None, "reasons": [type(error).__name__]}
    scores = evaluate(result.labels, case.labels or case.ct, case.mask)
    # Vertebrae with their neighbours' names have a good outline, so a bone without overlap counts too.
    bone_dice = [bone.dice or 0 for name, bone in scores.bones.items() if name in read_names(case)]
    return {
        "quality": result.quality,
        "dice": min(scores.overall.dice, np.median(bone_dice or [1])),
        "reasons": [entry.code for entry in result.diagnostics if entry.severity == "warning"],
        "scores": [atlas.score for atlas in result.atlases if atlas.used],
        "evidence": asdict(result.evidence),
    }


def read_names(case):
    return case.read_labels().names.values() if case.labels else ()


def generate_runs(set_names, held_out):
    for set_name in set_names:
        library = find_cases(DATA / LIBRARY_BY_SET[set_name])
        cases = [case for case in find_cases(DATA / set_name) if is_held_out(case.directory) == held_out]
        for index, case in enumerate(cases):
            others = [other for other in library if other.directory != case.directory]
            others.sort(key=lambda other: other.name < case.name)
            if set_name != LIBRARY_BY_SET[set_name]:
                yield case, others[index : index + SPOILED_ATLAS_COUNT], None
                continue
            yield case, others[:ATLAS_COUNT], None
            # There are half as many cases in the held-out third, so each is spoiled twice.
            for offset in range(1 + held_out):
                yield case, others[:SPOILED_ATLAS_COUNT], SPOILERS[(index + 2 * offset) % len(SPOILERS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the file of JSON lines")
    parser.add_argument("--sets", nargs="+", choices=LIBRARY_BY_SET, default=list(LIBRARY_BY_SET))
    parser.add_argument("--held-out", action="store_true", help="use the cases that are kept out of tuning")
    arguments = parser.parse_args()
    arguments.runs.touch()
    stored = {row["run"]: row for row in map(json.loads, arguments.runs.read_text().splitlines())}
    rows = []
    for case, atlas_cases, spoiler in generate_runs(arguments.sets, arguments.held_out):
        name = f"{case.name} {spoiler.__name__ if spoiler else 'unspoiled'}"
        if name not in stored:
            stored[name] = {"run": name, **score_run(case, atlas_cases, spoiler)}
            with arguments.runs.open("a") as file:
                print(json.dumps(stored[name]), file=file)
        rows.append(stored[name])
    refused = [row for row in rows if row["dice"] is None]
    print(f"Refused: {len(refused)} of {len(rows)}:", ", ".join(row["run"] for row in refused))
    for low, high in ((0, BAD_DICE), (BAD_DICE, GOOD_DICE), (GOOD_DICE, 1)):
        qualities = [row["quality"] for row in rows if row["dice"] is not None and low <= row["dice"] < high]
        print(f"Dice {low} to {high}: {qualities.count('review')} of {len(qualities)} need review")


if __name__ == "__main__":
    main()
