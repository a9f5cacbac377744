"""Leave-one-out evaluation of every fusion method: overlap and, given CT and PET, the errors in bone."""

import argparse
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.options.fusion import DEFAULT_METHOD, METHODS
from boneatlas.common.options.registration import DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.common.progress import ignore_progress
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.fusion.fuse import fuse_atlases
from boneatlas.io.images import read_ct, read_mask, read_mr
from boneatlas.io.pet import read_pet
from boneatlas.metrics.overlap import compute_dice
from boneatlas.multiatlas.preprocessing import resolve_preprocessing
from boneatlas.multiatlas.register import register_library
from boneatlas.pet.pseudo_ct import insert_bone
from boneatlas.pet.suv_bias import SuvBiasEvaluator
from boneatlas.pet.tissue_classification import classify_tissues
from support.data import DATA

NO_BONE = "no bone"
COLUMNS = {
    "Dice": "{:.3f}",
    "Volume (%)": "{:+.0f}",
    "Mean SUV error (%)": "{:+.1f} ± {:.1f}",
    "Mean absolute SUV error (%)": "{:.1f} ± {:.1f}",
    "Mean absolute HU error": "{:.0f} ± {:.0f}",
    "Slope": "{:.2f}",
}


def threshold_ct(ct):
    return ct.with_array(ct.array > BONE_THRESHOLD_HU), ct


def fuse_with_each_method(mr, cases):
    """Return each method's bone mask and bone HU. Each atlas is registered only once."""
    preprocessing = resolve_preprocessing(DEFAULT_PREPROCESSING)
    library = register_library(
        mr, AtlasLibrary.from_cases(cases), DEFAULT_REGISTRATION, preprocessing, {}, ignore_progress
    )
    atlases = [
        replace(
            atlas,
            load_labels=cache(atlas.load_labels),
            load_fov_mask=atlas.load_fov_mask and cache(atlas.load_fov_mask),
        )
        for atlas in library.create_aligned_atlases()
    ]
    fusions = {method: fuse_atlases(atlases, method, target=mr) for method in METHODS}
    return {
        method: (Volume(fusion.labels.array > 0, mr.grid), fusion.bone_hu)
        for method, fusion in fusions.items()
    }


def score_case(case, atlas_cases):
    """Return the values of `COLUMNS` for each source of bone. Without a PET, only the first two exist."""
    mr = reorient_to_canonical(read_mr(case.mr))
    mask = (
        resample(read_mask(case.mask), mr.grid) if case.mask else mr.with_array(np.ones(mr.grid.shape, bool))
    )
    reference_bone = (resample(case.read_labels(), mr.grid).array > 0) & mask.array
    bones = fuse_with_each_method(mr, atlas_cases)
    errors = [()] * len(bones)
    if case.pet:
        ct = resample(read_ct(case.ct), mr.grid)
        bones = {NO_BONE: (mr.with_array(np.zeros(mr.grid.shape, bool)), ct), **bones}
        # The scores of a perfect method if the CT were misaligned with the MR by `shift_mm`.
        for shift_mm in (1, 2):
            shifted = resample(
                ct, ct.grid.moved(create_affine_matrix(np.eye(3), (shift_mm, 0, 0))), fill=None
            )
            bones[f"the reference CT, shifted by {shift_mm} mm"] = threshold_ct(ct.with_array(shifted.array))
        tissues = classify_tissues(mr)
        reference, *tests = (
            insert_bone(tissues, *pair).pseudo_ct for pair in (threshold_ct(ct), *bones.values())
        )
        errors = [
            (
                bias.bone.mean_error_percent,
                bias.bone.mean_absolute_error_percent,
                bias.hu_error,
                bias.bone.slope,
            )
            for bias in SuvBiasEvaluator(reference, mask=mask).simulate_bias(read_pet(case.pet), tests)
        ]
    predicted_bones = {name: bone.array & mask.array for name, (bone, _) in bones.items()}
    return {
        name: (compute_dice(bone, reference_bone), 100 * (bone.sum() / reference_bone.sum() - 1), *pet_errors)
        for (name, bone), pet_errors in zip(predicted_bones.items(), errors, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", type=Path, default=DATA / "thigh_mr_ct")
    cases, scores = find_cases(parser.parse_args().library), []
    for case in cases:
        scores.append(score_case(case, [other for other in cases if other is not case]))
        print(case.name, np.round(scores[-1][DEFAULT_METHOD], 2).tolist(), file=sys.stderr)
    table = {name: np.array([score[name] for score in scores]) for name in scores[0]}
    headings = ["Bone from", *COLUMNS][: 1 + table[DEFAULT_METHOD].shape[1]]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for name, rows in table.items():
        cells = map(str.format, COLUMNS.values(), rows.mean(axis=0), rows.std(axis=0, ddof=1))
        print(f"| `{name}` |" if name in METHODS else f"| {name} |", " | ".join(cells), "|")
    if NO_BONE in table:
        suv, hu = table[DEFAULT_METHOD][:, 3:5].mean(axis=0) / table[NO_BONE][:, 3:5].mean(axis=0)
        print(f"\n`{DEFAULT_METHOD}` against no bone: absolute SUV error {suv:.0%}, HU error {hu:.0%}.")


if __name__ == "__main__":
    main()
