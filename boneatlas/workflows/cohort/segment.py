"""Segmentation of a directory of patients, with one result directory for each and a summary."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.files.tables import write_table
from boneatlas.common.options.fusion import DEFAULT_METHOD, FusionSettings
from boneatlas.common.options.registration import DEFAULT_METRIC, DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.common.progress import Progress, ignore_progress, record_duration
from boneatlas.common.source_digest import compute_code_digest
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.digests import identify_case
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.multiatlas.prepare import prepare_library
from boneatlas.multiatlas.preprocessing import Preprocessing, resolve_preprocessing
from boneatlas.workflows.checkpoints import open_resumable_run
from boneatlas.workflows.cohort.discovery import find_patients
from boneatlas.workflows.cohort.patient import PatientSegmenter, PatientStatus, PatientSummary
from boneatlas.workflows.cohort.provenance import Provenance
from boneatlas.workflows.executor import open_executor
from boneatlas.workflows.guards import check_output_outside_library
from boneatlas.workflows.multiatlas_stages import FusionOptions, RegistrationOptions
from boneatlas.workflows.segment import run_segmentation

SUMMARY_FILE = "summary.csv"
# The attributes of `PatientSummary` that are the columns of the summary, and the keys of `cases` in run.json.
SUMMARY_COLUMNS = ("case", "status", "atlases_used", "bone_ml", "warnings", "error", "quality")


def segment_cohort(
    cohort: Path | str,
    atlases: Path | str,
    out: Path | str,
    *,
    method: str = DEFAULT_METHOD,
    settings: FusionSettings | None = None,
    registration: str = DEFAULT_REGISTRATION,
    metric: str = DEFAULT_METRIC,
    preprocessing: Preprocessing | str = DEFAULT_PREPROCESSING,
    exclude: Collection[str] = (),
    kvp: int | None = None,
    review: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[PatientSummary]:
    """Segment every patient in a directory as `segment` would, and write a summary.

    A result that was made from the same images and settings is kept, so a repeated call resumes the cohort.
    A patient that fails does not stop the others, and gets the status `failed`.

    Args:
        cohort: A directory with one subdirectory for each patient, which contains an MR.
        atlases: A directory of cases. Each needs an MR, and labels or a CT.
        out: The directory for `summary.csv` and for one result directory per patient.
        method: The label fusion method. The default, `l-image`, weights atlases by local image similarity.
        settings: The settings of label fusion. By default the method uses its own.
        registration: The registration method: `bone`, the default, or the slower `elastix`.
        metric: The image similarity metric of `bone` registration. The default is `feature-ncc`.
        preprocessing: The preprocessing of every MR: `none`, the default, `paper` or a `Preprocessing`.
        exclude: The names of atlases to omit. By default all take part.
        kvp: The tube voltage of the atlases' CTs, from 70 to 150 kV, and so of the pseudo-CT. By default
            each CT is converted to 120 kV from the voltage that it states.
        review: Whether to add the map of the atlases' disagreement to each result.
        scheduler: The address of a Dask scheduler, whose workers must see all three directories at the same
            paths. By default the patients run in this process, one after another.
        overwrite: Whether to replace a result that is incomplete, or was made from other images, settings
            or code. By default a result of other code is kept with a warning, and the others are failures.
        progress: A callback that receives the current stage and the fraction that is complete.

    Returns:
        The summary of each patient, sorted by name.

    Raises:
        InputError: `cohort` has no patient, or an atlas or an option is invalid.
        OutputError: `out` cannot be written, lies inside `cohort` or `atlases`, or has another result.
        ResourceError: Dask is not installed, or its scheduler or workers cannot be used.
    """
    # The workers of a cluster have another working directory.
    cohort_directory, library_directory, output_directory = (
        Path(path).absolute() for path in (cohort, atlases, out)
    )
    fusion_options = FusionOptions(method, settings or FusionSettings(), kvp, review)
    registration_options = RegistrationOptions(
        registration, metric, resolve_preprocessing(preprocessing), sorted(exclude)
    )
    patients = find_patients(cohort_directory)
    for input_directory in (cohort_directory, library_directory):
        for case in patients:
            check_output_outside_library(output_directory / case.name, input_directory)
    with (
        open_resumable_run("cohort", output_directory, [SUMMARY_FILE], overwrite, progress) as (run, staging),
        open_executor(scheduler, staging) as executor,
    ):
        atlas_cases = find_cases(library_directory, exclude, keep_invalid=True)
        library = AtlasLibrary.from_cases(atlas_cases)
        # An invalid library is one error here, instead of a failure of every patient.
        with record_duration(run.record.timings, "preparing atlases"):
            prepare_library(library, registration_options.preprocessing, run.allocate_progress(0.05))
        run.record.settings = {
            **registration_options.create_record_settings(),
            **fusion_options.create_record_settings(),
            "review": review,
        }
        provenance = Provenance(
            settings=run.record.settings,
            review=review,
            atlases={case.name: identify_case(case) for case in atlas_cases},
            code_digest=compute_code_digest(run_segmentation.__module__),
        )
        segmenter = PatientSegmenter(library, registration_options, fusion_options, provenance, overwrite)
        tasks = {}
        for case in patients:
            directory = output_directory / case.name
            tasks[case.name] = partial(segmenter.segment_patient, case, directory, directory.exists())
        with record_duration(run.record.timings, "segmentation"):
            outcomes = executor.run_tasks(tasks, "Segmenting patients", run.allocate_progress(1))

        summaries = [
            outcomes.results.get(name)
            or PatientSummary(name, PatientStatus.FAILED, error=outcomes.failures[name])
            for name in tasks
        ]
        rows = [{column: getattr(summary, column) for column in SUMMARY_COLUMNS} for summary in summaries]
        write_table(staging / SUMMARY_FILE, [SUMMARY_COLUMNS, *(row.values() for row in rows)])
        run.record.results = {"cases": rows, "failures": outcomes.failures}
        run.record.diagnostics = [
            diagnostic for summary in summaries for diagnostic in _list_diagnostics(summary)
        ]
    return summaries


def _list_diagnostics(summary: PatientSummary) -> list[Diagnostic]:
    """Return the patient's diagnostics or its failure, with the patient's name in each message."""
    if summary.status is PatientStatus.FAILED:
        return [Diagnostic(DiagnosticCode.CASE_FAILED, f"{summary.case}: {summary.error}")]
    return [replace(item, message=f"{summary.case}: {item.message}") for item in summary.diagnostics]
