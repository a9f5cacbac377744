"""The result directory that `segment` and `fuse_registered` write."""

from pathlib import Path

from boneatlas.common.files.acquisition import PSEUDO_CT_DESCRIPTION
from boneatlas.common.files.records import RunRecord
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.volume import Volume
from boneatlas.io.images import write_volume
from boneatlas.io.labels import write_labels
from boneatlas.multiatlas.segment import Segmentation
from boneatlas.pet.conversion import describe_mu_map
from boneatlas.reports.html import write_report

RESULT_FILES = (
    "labels.nii.gz",
    "labels.csv",
    "probability.nii.gz",
    "coverage.nii.gz",
    "pseudo_ct.nii.gz",
    "mu_map.nii.gz",
    "report.html",
)


def list_result_files(review: bool) -> tuple[str, ...]:
    """List the files that a result may have, apart from `run.json`."""
    return (*RESULT_FILES, "disagreement.nii.gz") if review else RESULT_FILES


def write_segmentation_result(directory: Path, record: RunRecord, result: Segmentation, mr: Volume) -> None:
    """Write the volumes and the report, and add the result's entries to `record`, which has its settings."""
    write_labels(result.labels, directory)
    _write_maps(directory, result, record.settings["kvp"])
    _write_segmentation_report(directory / "report.html", record, result, mr)
    record.results["atlases"] = result.atlases
    record.results["evidence"] = result.evidence
    if result.disagreement:
        record.results["doubtful_regions"] = result.doubtful_regions


def _write_maps(directory: Path, result: Segmentation, kvp: int) -> None:
    maps = [
        (result.probability, "probability", "Probability of bone"),
        (result.coverage, "coverage", "0 where no atlas covers the body"),
        (result.pseudo_ct, "pseudo_ct", PSEUDO_CT_DESCRIPTION),
        (result.mu_map, "mu_map", describe_mu_map(kvp)),
        (result.disagreement, "disagreement", "Fraction of the atlases that disagree with the label"),
    ]
    write_arguments = [
        (volume, directory / f"{stem}.nii.gz", {"description": description})
        for volume, stem, description in maps
        if volume
    ]
    list(map_in_threads(lambda arguments: write_volume(*arguments), write_arguments))


def _write_segmentation_report(path: Path, record: RunRecord, result: Segmentation, mr: Volume) -> None:
    atlas_rows = [
        {
            "Atlas": outcome.name,
            "Registration score": outcome.score,
            "Weight": outcome.weight,
            "Registered as": outcome.placements,
            "Dropped because": outcome.reason,
        }
        for outcome in result.atlases
    ]
    summary = {
        "Quality": result.quality,
        "Fusion": record.settings["method"],
        "Registration": record.settings.get("registration"),
        "Atlases used": f"{sum(outcome.used for outcome in result.atlases)} of {len(result.atlases)}",
        "Body covered": f"{1 - result.evidence.uncovered_fraction:.0%}",
    }
    write_report(
        path,
        title="Bone by multi-atlas fusion",
        image=mr,
        labels=result.labels,
        summary=summary,
        tables={"Atlases": atlas_rows},
        warnings=result.warnings,
    )
