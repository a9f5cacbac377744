"""The task for one patient of a cohort, which keeps an up-to-date result and otherwise segments the MR."""

import logging
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

import numpy as np

from boneatlas.common.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    Quality,
    get_quality,
    get_warning_messages,
)
from boneatlas.common.errors import InputError, OutputError
from boneatlas.common.files.records import RunRecord, read_run_record
from boneatlas.common.progress import Progress
from boneatlas.datasets.cases import Case
from boneatlas.datasets.digests import identify_image
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.workflows.checkpoints import find_previous_record
from boneatlas.workflows.cohort.provenance import Provenance
from boneatlas.workflows.multiatlas_stages import FusionOptions, RegistrationOptions
from boneatlas.workflows.run import Run
from boneatlas.workflows.segment import run_segmentation

logger = logging.getLogger(__name__)

# A patient's result is that of this command, so that `export` and Slicer can open it.
PATIENT_COMMAND = "segment"
OTHER_CODE_WARNING = (
    "Another version of boneatlas made this result. Segment the patient again with `overwrite`."
)


class PatientStatus(StrEnum):
    """What a cohort run did with a patient. The values appear in `summary.csv`."""

    SEGMENTED = auto()
    KEPT = auto()
    FAILED = auto()


@dataclass(frozen=True)
class PatientSummary:
    """The outcome of one patient of `segment_cohort`, and its row in `summary.csv`.

    Attributes:
        case: The patient's name, which is also that of its result directory.
        status: `segmented` by this run, `kept` from a previous run, or `failed`.
        atlases_used: The number of atlases that were fused, or None after a failure.
        bone_ml: The volume of the segmented bone in millilitres, or None after a failure.
        error: The reason for a failure, and otherwise an empty string.
        diagnostics: The findings about the patient's result.
    """

    case: str
    status: PatientStatus
    atlases_used: int | None = None
    bone_ml: float | None = None
    error: str = ""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def warnings(self) -> str:
        """The messages of the diagnostics of severity `warning`, joined into one string."""
        return " ".join(get_warning_messages(self.diagnostics))

    @property
    def quality(self) -> Quality | None:
        """`pass` or `review`, as for the result of `segment`, or None after a failure."""
        if self.status is PatientStatus.FAILED:
            return None
        return get_quality(get_warning_messages(self.diagnostics))


@dataclass(frozen=True)
class PatientSegmenter:
    """Holds what all patients of a cohort run share. It is pickled for Dask's workers."""

    library: AtlasLibrary
    registration_options: RegistrationOptions
    fusion_options: FusionOptions
    provenance: Provenance
    overwrite: bool

    def segment_patient(
        self, case: Case, output_directory: Path, had_output: bool, progress: Progress
    ) -> PatientSummary:
        """Bring `output_directory` up to date. `had_output` says whether it existed before the cohort run."""
        if not case.mr:
            case.check_listing()
            raise InputError(f"{case.directory} has no MR. Add mr.nii.gz, or a DICOM directory named mr.")
        mr_identity = identify_image(case.mr)
        if previous := find_previous_record(output_directory, PATIENT_COMMAND):
            has_same_inputs = self.provenance.has_same_inputs(previous, mr_identity)
            is_complete = all((output_directory / name).exists() for name in previous.files)
            logger.info("Found a result. Same inputs: %s. Complete: %s.", has_same_inputs, is_complete)
            if has_same_inputs and is_complete:
                if self.provenance.has_same_code(previous):
                    # A worker of this run may have died between writing the result and reporting it.
                    return _summarize_record(
                        case, PatientStatus.KEPT if had_output else PatientStatus.SEGMENTED, previous
                    )
                if not self.overwrite:
                    previous.diagnostics.insert(
                        0, Diagnostic(DiagnosticCode.RESULT_FROM_OTHER_VERSION, OTHER_CODE_WARNING)
                    )
                    return _summarize_record(case, PatientStatus.KEPT, previous)
            if not self.overwrite:
                reason = "lacks some files" if has_same_inputs else "was made from other images or settings"
                raise OutputError(f"The result in {output_directory} {reason}. Replace it with `overwrite`.")

        with Run(PATIENT_COMMAND, inputs=[case.mr], overwrite=self.overwrite, progress=progress) as run:
            labels = run_segmentation(
                run, case.mr, self.library, self.registration_options, self.fusion_options, output_directory
            ).labels
            bone_ml = round(np.count_nonzero(labels.array) * labels.grid.voxel_volume_mm3 / 1000, 2)
            run.record.results |= self.provenance.create_record_fields(mr_identity) | {"bone_ml": bone_ml}
        return _summarize_record(case, PatientStatus.SEGMENTED, read_run_record(output_directory))


def _summarize_record(case: Case, status: PatientStatus, record: RunRecord) -> PatientSummary:
    atlases_used = sum(atlas["used"] for atlas in record.results["atlases"])
    return PatientSummary(
        case.name, status, atlases_used, record.results["bone_ml"], diagnostics=record.diagnostics
    )
