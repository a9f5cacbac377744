"""Leave-one-out cross-validation of a library: the study of Arabi and Zaidi (2016) on the user's cases."""

import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from boneatlas.common.errors import InputError, OutputError, RegistrationError
from boneatlas.common.files.paths import check_path_length
from boneatlas.common.files.records import RunRecord
from boneatlas.common.options.crossval import StudyPlan
from boneatlas.common.options.registration import DEFAULT_METRIC, DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.common.progress import Progress, ignore_progress, record_duration
from boneatlas.common.source_digest import compute_code_digest
from boneatlas.datasets.cases import Case, find_cases
from boneatlas.datasets.digests import compute_digest, identify_image
from boneatlas.datasets.duplicates import DuplicateDetectionConfig
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.fusion.fuse import get_fusion_config
from boneatlas.multiatlas.config import DEFAULT_MULTIATLAS_CONFIG
from boneatlas.multiatlas.preprocessing import Preprocessing, resolve_preprocessing
from boneatlas.workflows.checkpoints import CheckpointStore, find_previous_record, open_resumable_run
from boneatlas.workflows.crossval.cases import CaseSelection, select_cases
from boneatlas.workflows.crossval.pet import PetStudyConfig
from boneatlas.workflows.crossval.report import REPORT_FILE, write_study_report
from boneatlas.workflows.crossval.result import Study
from boneatlas.workflows.crossval.tables import TABLE_FILES, write_study_tables
from boneatlas.workflows.crossval.target import TargetTask
from boneatlas.workflows.executor import open_executor
from boneatlas.workflows.guards import check_output_outside_library
from boneatlas.workflows.multiatlas_stages import RegistrationOptions, get_registration_config

COMMAND = "crossval"
CHECKPOINT_DIRECTORY = ".crossval-steps"
# The longest path below the output directory, without the case name, is that of a staged deformation.
MAX_CHECKPOINT_PATH_LENGTH = 128


@dataclass(frozen=True)
class _StudyFingerprints:
    """The entry `fingerprints` of `run.json`: a digest of the settings and code, and one of each case."""

    settings: str
    cases: dict[str, str]


def crossval(
    library: Path | str,
    out: Path | str,
    *,
    plan: StudyPlan | None = None,
    registration: str = DEFAULT_REGISTRATION,
    metric: str = DEFAULT_METRIC,
    preprocessing: Preprocessing | str = DEFAULT_PREPROCESSING,
    exclude: Collection[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Study:
    """Compare the fusion methods by segmenting each case of a library with all the others as atlases.

    Each step is saved as it finishes, so a repeated call with the same inputs and `out` resumes the study.
    A case that fails does not stop the others, and is listed in the result's `failures`.

    Args:
        library: A directory of at least two cases, each with an MR and with labels or a CT.
        out: The directory for the tables, the report and the checkpoints. It must be outside `library`.
        plan: What to measure. The default, `StudyPlan()`, has every method, both sweeps and the PET errors.
        registration: The registration method: `bone`, the default, or the slower `elastix`.
        metric: The image similarity metric of `bone` registration. The default is `feature-ncc`.
        preprocessing: The preprocessing of every MR: `none`, the default, `paper` or a `Preprocessing`.
        exclude: The names of cases to omit. By default all take part.
        scheduler: The address of a Dask scheduler, whose workers must see `library` and `out` at the same
            paths. By default the targets run in this process, one after another.
        overwrite: Whether to replace a finished study of other images, settings or code. The checkpoints
            that are still valid are reused.
        progress: A callback that receives the current stage and the fraction that is complete.

    Returns:
        The scores of each target, and the cases that failed or were excluded as duplicates.

    Raises:
        InputError: An option is invalid, or `library` has fewer than two usable cases.
        RegistrationError: Every target failed. The message gives the reason for each.
        OutputError: `out` cannot be written, or has another result and `overwrite` is false.
        ResourceError: Dask is not installed, or its scheduler or workers cannot be used.
    """
    library_directory, output_directory = Path(library).absolute(), Path(out).absolute()
    plan = plan or StudyPlan()
    options = RegistrationOptions(registration, metric, resolve_preprocessing(preprocessing), sorted(exclude))
    duplicate_config, pet_config = DuplicateDetectionConfig(), PetStudyConfig()
    check_output_outside_library(output_directory, library_directory)
    cases = find_cases(library_directory, exclude, keep_invalid=True)
    previous_record = find_previous_record(output_directory, COMMAND)
    max_name_length = max((len(case.name) for case in cases), default=0)
    check_path_length(output_directory, max_name_length + MAX_CHECKPOINT_PATH_LENGTH, output_directory)
    summary_files = [REPORT_FILE, *TABLE_FILES]
    with (
        open_resumable_run(COMMAND, output_directory, summary_files, overwrite, progress) as (run, staging),
        open_executor(scheduler, staging) as executor,
    ):
        with record_duration(run.record.timings, "reading"):
            selection = select_cases(cases, executor, duplicate_config, run.allocate_progress(0.05))
        _check_case_count(selection, library_directory)

        # The checkpoints do not depend on `plan`, so a study with another plan reuses them.
        method_digest = compute_digest(
            compute_code_digest(__name__), registration, metric, options.preprocessing
        )
        checkpoint_directory = (
            output_directory / CHECKPOINT_DIRECTORY / compute_digest(method_digest, selection.digests)
        )
        targets = _create_target_tasks(selection, plan, options, pet_config, checkpoint_directory)
        fingerprints = _StudyFingerprints(
            settings=compute_digest(method_digest, plan),
            cases={
                name: compute_digest(selection.digests[name], target.pet_digest)
                for name, target in targets.items()
            },
        )
        if previous_record and not overwrite and not _is_same_study(previous_record, fingerprints):
            raise OutputError(
                f"{output_directory} holds a study of other images, settings or code. Choose another "
                "directory, or replace the study with `overwrite`, which reuses its valid checkpoints."
            )

        with record_duration(run.record.timings, "scoring"):
            tasks = {name: target.run_pending_steps for name, target in targets.items()}
            outcomes = executor.run_tasks(tasks, "Scoring targets", run.allocate_progress(0.98))
        scores = {name: score for name, target in targets.items() if (score := target.load_scores())}
        failures = dict(sorted((selection.failures | outcomes.failures).items()))
        if not scores:
            reasons = (f"- {name}: {reason}" for name, reason in failures.items())
            raise RegistrationError("\n".join(["No target could be scored.", *reasons]))

        study = Study(
            plan, registration, [case.name for case in cases], scores, failures, selection.duplicates
        )
        with run.track_stage("writing", "Writing the report", 1):
            write_study_tables(staging, study)
            write_study_report(staging, study, pet_config)
        run.record.settings = options.create_record_settings() | asdict(plan)
        run.record.config = {
            "multiatlas": DEFAULT_MULTIATLAS_CONFIG,
            **get_registration_config(options),
            "duplicate_detection": duplicate_config,
            **(asdict(pet_config) if plan.pet else {}),
        }
        for method in plan.methods:
            run.record.config |= get_fusion_config(method)
        run.record.diagnostics = study.diagnostics
        run.record.results = {"fingerprints": fingerprints, "targets": list(scores), "failures": failures}
    for stale_directory in set(checkpoint_directory.parent.iterdir()) - {checkpoint_directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    return study


def _check_case_count(selection: CaseSelection, library_directory: Path) -> None:
    if len(selection.cases) < 2:
        heading = (
            f"{library_directory} has fewer than two usable cases, and leaving one out needs two. Add more."
        )
        duplicates = [
            f"{name} is the same scan as {original}." for name, original in selection.duplicates.items()
        ]
        raise InputError("\n".join([heading, *selection.failures.values(), *duplicates]))


def _is_same_study(previous_record: RunRecord, fingerprints: _StudyFingerprints) -> bool:
    """Return whether nothing has changed since `previous_record`, except for the cases that failed in it."""
    previous = _StudyFingerprints(**previous_record.results["fingerprints"])
    changed_names = {name for name, _ in previous.cases.items() ^ fingerprints.cases.items()}
    return previous.settings == fingerprints.settings and changed_names <= set(
        previous_record.results["failures"]
    )


def _create_target_tasks(
    selection: CaseSelection,
    plan: StudyPlan,
    options: RegistrationOptions,
    pet_config: PetStudyConfig,
    checkpoint_directory: Path,
) -> dict[str, TargetTask]:
    variants = plan.assign_variants([case.name for case in selection.cases])
    return {
        case.name: TargetTask(
            case=case,
            library=AtlasLibrary.from_cases(other for other in selection.cases if other is not case),
            registration_options=options,
            variants=variants[case.name],
            kvp=plan.kvp,
            pet_digest=_compute_pet_digest(case, plan),
            pet_config=pet_config,
            checkpoints=CheckpointStore(checkpoint_directory / case.name),
        )
        for case in selection.cases
    }


def _compute_pet_digest(case: Case, plan: StudyPlan) -> str | None:
    """Return the digest of the inputs that only the PET simulation has, or None if `case` gets none."""
    if not (plan.pet and case.pet and case.ct):
        return None
    try:
        return compute_digest(identify_image(case.pet), plan.kvp)
    except OSError:  # The target's task fails on the same file, and reports the cause.
        return "unreadable"
