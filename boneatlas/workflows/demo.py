"""A demonstration that needs no data: each method on one phantom, with other phantoms as its atlases."""

from dataclasses import dataclass
from pathlib import Path

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.volume import LabelMap
from boneatlas.io.labels import read_labels
from boneatlas.metrics.overlap import compute_dice
from boneatlas.phantom import make_subject
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.phantoms import write_population
from boneatlas.workflows.propagate import propagate
from boneatlas.workflows.run import Run
from boneatlas.workflows.segment import segment
from boneatlas.workflows.train import train

ATLAS_COUNT = 5
NECK_BONES = ("skull", "mandible", *VERTEBRAE[:9])
DESCRIPTIONS = {
    "segment": f"All bone in the MR, fused from {ATLAS_COUNT} atlases",
    "adapt": "Skull, mandible and C1 to T2 in the CT, with a trained articulated atlas (mean over the bones)",
    "propagate": "The same bones propagated to an MR in another posture (mean over the bones)",
}


@dataclass(frozen=True)
class DemoStep:
    """One method's result on the phantom.

    Attributes:
        description: What was segmented, and how.
        dice: The Dice coefficient against the phantom's ground truth.
        report: The path of the method's HTML report.
    """

    description: str
    dice: float
    report: Path


def demo(out: Path | str, *, overwrite: bool = False, progress: Progress = ignore_progress) -> list[DemoStep]:
    """Generate head-and-neck phantoms, and run `segment`, `adapt` and `propagate` on the first of them.

    Args:
        out: The output directory. It receives the phantoms and one result directory per method.
        overwrite: Whether an earlier result in `out` is replaced.
        progress: A function that receives the current stage and the completed fraction.

    Returns:
        The results of `segment`, `adapt` and `propagate`, in that order.

    Raises:
        OutputError: `out` cannot be written, or has a result while `overwrite` is false.
    """
    with Run("demo", overwrite=overwrite, progress=progress) as run:
        directory = run.open_directory(out, ("phantoms", *DESCRIPTIONS))
        library = directory / "phantoms"
        target, *atlas_cases = write_population(library, ATLAS_COUNT + 1, progress=run.allocate_progress(0.1))
        mr, ct = target / "mr.nii.gz", target / "ct.nii.gz"
        reference = read_labels(target / "labels.nii.gz")
        fused = segment(
            mr, library, directory / "segment", exclude=[target.name], progress=run.allocate_progress(0.6)
        )
        pairs = [(case / "ct.nii.gz", case / "labels.nii.gz") for case in atlas_cases]
        atlas = train(pairs, bones=NECK_BONES, progress=run.allocate_progress(0.75)).atlas
        adapted = adapt(ct, directory / "adapt", atlas=atlas, progress=run.allocate_progress(0.85))
        second_scan = make_subject(0, pose_seed=1)
        propagated = propagate(
            ct,
            second_scan.mr,
            directory / "propagate",
            atlas=atlas,
            labels=adapted.labels,
            progress=run.allocate_progress(1.0),
        )
        dice_by_method = run.record.results["phantom_dice"] = {
            "segment": compute_dice(fused.labels.array > 0, reference.array > 0),
            "adapt": _compute_mean_dice(adapted.labels, reference),
            "propagate": _compute_mean_dice(propagated.labels, second_scan.labels),
        }
    return [
        DemoStep(DESCRIPTIONS[method], dice, Path(out, method, "report.html"))
        for method, dice in dice_by_method.items()
    ]


def _compute_mean_dice(predicted: LabelMap, reference: LabelMap) -> float:
    """Return the mean Dice of `NECK_BONES`. A bone that `predicted` lacks counts as 0."""
    reference_values = {name: value for value, name in reference.names.items()}
    scores = [
        compute_dice(predicted.array == value, reference.array == reference_values[name])
        for value, name in predicted.names.items()
        if name in NECK_BONES
    ]
    return sum(scores) / len(NECK_BONES)
