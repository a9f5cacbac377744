"""Segment the MR of every patient in a directory with a library of atlases.

A patient who fails does not stop the others, and an interrupted run can be resumed.
"""

import argparse
from collections import Counter
from pathlib import Path

from boneatlas.cli import multiatlas
from boneatlas.cli.options import add_output_arguments, add_scheduler_argument
from boneatlas.cli.output import CommandOutput, PartialFailureError
from boneatlas.common.diagnostics import Quality
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cohort",
        type=Path,
        metavar="DIR",
        help="A directory with one subdirectory per patient, which contains an MR.",
    )
    multiatlas.add_library_arguments(parser)
    add_output_arguments(
        parser, "DIR", "The output directory. Patients that already have a result in it are skipped."
    )
    multiatlas.add_registration_arguments(parser)
    multiatlas.add_fusion_arguments(parser)
    add_scheduler_argument(parser)


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    return run_cohort(arguments.cohort, arguments, progress)


def run_cohort(cohort_directory: Path, arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    """Segment the patients in `cohort_directory`, and raise `PartialFailureError` if any of them fails."""
    from boneatlas.workflows.cohort.patient import PatientStatus
    from boneatlas.workflows.cohort.segment import SUMMARY_FILE, segment_cohort

    patients = segment_cohort(
        cohort_directory,
        arguments.atlases,
        arguments.out,
        **multiatlas.get_registration_keywords(arguments),
        **multiatlas.get_segmentation_keywords(arguments),
        scheduler=arguments.scheduler,
        progress=progress,
    )
    status_counts = Counter(patient.status for patient in patients)
    review_count = sum(patient.quality is Quality.REVIEW for patient in patients)
    summary = (
        f"Of {len(patients)} patients, {status_counts[PatientStatus.SEGMENTED]} were segmented and "
        f"{status_counts[PatientStatus.KEPT]} were already done; {review_count} need review. "
        f"See {arguments.out / SUMMARY_FILE}"
    )
    if failures := [
        f"- {patient.case}: {patient.error}" for patient in patients if patient.status is PatientStatus.FAILED
    ]:
        raise PartialFailureError("\n".join([f"{len(failures)} of the patients failed.", *failures, summary]))
    return CommandOutput(
        conclusion=summary, results={"statuses": {patient.case: patient.status for patient in patients}}
    )
