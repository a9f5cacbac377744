"""Rebuild the shipped head-and-neck atlas. docs/concepts/neck-atlas.md describes the method.

Usage: python tools/build_neck_atlas.py DATA [--out FILE]

DATA contains the case libraries neck_labels, mandible_labels and neck_ct_coarse. Nothing else in it is read.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from boneatlas.articulated.fitting.extraction import extract_labels
from boneatlas.articulated.fitting.segmentation import segment_bones
from boneatlas.articulated.model.appearance import synthesize_ct_features
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.model.region_anatomy import NECK_ANATOMY
from boneatlas.articulated.training.train import TrainingConfig, train_atlas
from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.diagnostics import get_warning_messages
from boneatlas.common.errors import BoneAtlasError
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.cases import Case, find_cases
from boneatlas.datasets.training_layouts import LabelledCase
from boneatlas.io.images import read_ct
from boneatlas.io.labels import read_labels, write_segmentation
from boneatlas.workflows.storage.articulated_atlas import NECK_ATLAS, write_articulated_atlas

BONES = ("skull", "mandible", *VERTEBRAE[:9])
ITERATION_COUNT = 2
LABEL_SPACING_MM = 1.5
MIN_CONFIDENCE = 0.4
MIN_SHAPE_PROBABILITY = 0.4
DETAIL_HU = 600
MIN_CASE_COUNT = 10
TERMS = (
    "For research use; not a medical device. Shared under CC BY-SA 4.0. Derived from VerSe 2020, the SPL "
    "Head and Neck Atlas, the mandible contours of Nikolov et al. and OpenKBP. The terms of the TCIA "
    "collections behind OpenKBP, and of the CT behind the SPL atlas, could not be read."
)


def is_held_out(case: Case) -> bool:
    """Return whether `case` is in the test set: the odd-numbered patients, which are never trained on."""
    return int(case.name.removeprefix("pt")) % 2 == 1


def predict_labels(atlas: ArticulatedAtlas, ct: Volume) -> LabelMap | None:
    """Return the confidently fitted bones of a coarse CT, on a finer grid that preserves their shape."""
    try:
        result = segment_bones(atlas, ct)
    except BoneAtlasError:
        return None
    confident_priors = {}
    for index, prior in result.shape_priors.items():
        if result.bones[index].confidence >= MIN_CONFIDENCE:
            # Thresholding 4 mm voxels overestimates a bone, so the labels are confined to the shape prior.
            # The exception is the skull, whose prior comes from a single subject.
            probability = prior.probability.array
            thresholded = (
                probability
                if BONES[index] == "skull"
                else probability * (probability > MIN_SHAPE_PROBABILITY)
            )
            confident_priors[index] = replace(prior, probability=prior.probability.with_array(thresholded))
    return (
        extract_labels(
            atlas, resample(ct, ct.grid.with_spacing(LABEL_SPACING_MM), fill=None), confident_priors
        )
        if confident_priors
        else None
    )


def read_sharpened_ct(ct_path: Path, labels_path: Path) -> Volume:
    """Return a coarse CT on its labels' grid, plus the high frequencies of its vertebrae's synthetic CT."""
    ct, labels = reorient_to_canonical(read_ct(ct_path)), read_labels(labels_path)
    vertebrae = labels.array > BONES.index("mandible") + 1
    features = synthesize_ct_features(Volume(vertebrae, labels.grid)).array
    detail = features - apply_gaussian(features, 0.5 * ct.grid.spacing / LABEL_SPACING_MM)
    upsampled = resample(ct, labels.grid, fill=None)
    return upsampled.with_array(upsampled.array + DETAIL_HU * detail)


def train_and_report(cases: list[LabelledCase]) -> ArticulatedAtlas:
    atlas, diagnostics = train_atlas(cases, "ct", BONES, TrainingConfig())
    print(
        *get_warning_messages(diagnostics),
        ", ".join(f"{bone.name} {bone.case_count}" for bone in atlas.bones),
        sep="\n",
        flush=True,
    )
    return atlas


def build_atlas(data_directory: Path, temporary_directory: Path) -> ArticulatedAtlas:
    """Train on the manual labels, then alternately label the coarse CTs and train on both sets."""
    manual_cases = [
        LabelledCase(case.name, case.read_labels)
        for name in ("neck_labels", "mandible_labels")
        for case in find_cases(data_directory / name)
    ]
    scans = [case for case in find_cases(data_directory / "neck_ct_coarse") if not is_held_out(case)]
    atlas = train_and_report(manual_cases)
    for _ in range(ITERATION_COUNT):
        predicted_cases = []
        for case in scans:
            if labels := predict_labels(atlas, reorient_to_canonical(read_ct(case.ct))):
                labels_path = temporary_directory / f"{case.name}.nii.gz"
                write_segmentation(labels, labels_path)
                predicted_cases.append(
                    LabelledCase(
                        case.name,
                        partial(read_labels, labels_path),
                        partial(read_sharpened_ct, case.ct, labels_path),
                    )
                )
        print(f"Kept {len(predicted_cases)} of {len(scans)} CTs")
        atlas = train_and_report(manual_cases + predicted_cases)
    if min(bone.case_count for bone in atlas.bones) < MIN_CASE_COUNT:
        raise SystemExit(f"At least one bone is the average of fewer than {MIN_CASE_COUNT} subjects.")
    return replace(atlas, terms=TERMS, anatomy=NECK_ANATOMY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=NECK_ATLAS)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        write_articulated_atlas(build_atlas(arguments.data, Path(temporary_directory)), arguments.out)


if __name__ == "__main__":
    main()
