"""Multi-atlas segmentation of an MR, in one call or as separate registration and fusion."""

from collections.abc import Collection
from pathlib import Path

from boneatlas.common.errors import OutputError
from boneatlas.common.files.paths import is_within
from boneatlas.common.files.records import RunRecord
from boneatlas.common.files.tables import NAMES_FILE
from boneatlas.common.options.fusion import DEFAULT_METHOD, FusionSettings
from boneatlas.common.options.registration import DEFAULT_METRIC, DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.common.progress import Progress, ignore_progress, record_duration
from boneatlas.datasets.library import AtlasLibrary, LibrarySource, open_library
from boneatlas.io.images import VolumeSource
from boneatlas.multiatlas.diagnostics import AtlasOutcome
from boneatlas.multiatlas.preprocessing import Preprocessing, resolve_preprocessing
from boneatlas.multiatlas.segment import Segmentation
from boneatlas.workflows.guards import check_output_outside_library
from boneatlas.workflows.multiatlas_stages import (
    FusionOptions,
    RegistrationOptions,
    read_target,
    run_fusion,
    run_registration,
)
from boneatlas.workflows.run import Run
from boneatlas.workflows.storage.segmentation_result import list_result_files, write_segmentation_result
from boneatlas.workflows.storage.warped_atlases import read_warped_atlases, write_warped_atlases


def segment(
    mr: VolumeSource,
    atlases: LibrarySource,
    out: Path | str | None = None,
    *,
    method: str = DEFAULT_METHOD,
    settings: FusionSettings | None = None,
    registration: str = DEFAULT_REGISTRATION,
    metric: str = DEFAULT_METRIC,
    preprocessing: Preprocessing | str = DEFAULT_PREPROCESSING,
    exclude: Collection[str] = (),
    kvp: int | None = None,
    review: bool = False,
    warped: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Segmentation:
    """Segment the bones in an MR by registering a library of atlases to it and fusing their labels.

    This is the method of Arabi and Zaidi (2016). Atlases whose registration fails are dropped before fusion.
    Prepared atlases, including those given in memory, are stored in the atlas cache for later calls.

    Args:
        mr: The MR to segment: an image file, a DICOM directory or a `Volume`.
        atlases: A directory of cases, an `AtlasLibrary`, or a sequence of `Atlas`. Each atlas needs an MR.
        out: The directory for the results. By default they are only returned.
        method: The label fusion method. The default, `l-image`, weights atlases by local image similarity.
        settings: The settings of label fusion. By default the method uses its own.
        registration: The registration method: `bone`, the default, or the slower `elastix`.
        metric: The image similarity metric of `bone` registration. The default is `feature-ncc`.
        preprocessing: The preprocessing of every MR: `none`, the default, `paper` or a `Preprocessing`.
        exclude: The names of atlases to omit. By default all take part.
        kvp: The tube voltage of the atlases' CTs, from 70 to 150 kV, and so of the pseudo-CT. By default
            each CT is converted to 120 kV from the voltage that it states.
        review: Whether to add the map of the atlases' disagreement, and its regions to check.
        warped: A directory in which to store the registered atlases, as `register` does. By default they
            are not stored.
        overwrite: Whether to replace earlier results in `out` and `warped`. By default they are an error.
        progress: A callback that receives the name of the stage and the completed fraction of the job.

    Returns:
        The labels, the probability of bone and the outcome of each atlas. If the atlases have CTs and cover
        the body, it also has a pseudo-CT and an attenuation map.

    Raises:
        InputError: The MR, an atlas or an option is invalid, or the MR is the scan of an atlas.
        OrientationError: The MR matches the atlases only when it is rotated by 180 degrees.
        RegistrationError: No atlas could be registered, or the atlases agree on no bone.
        OutputError: An output directory or the atlas cache cannot be written, or a result exists.
        ResourceError: There is too little memory for an MR of this size.
    """
    fusion_options = FusionOptions(method, settings or FusionSettings(), kvp, review)
    registration_options = RegistrationOptions(
        registration, metric, resolve_preprocessing(preprocessing), exclude
    )
    if out and warped and is_within(Path(warped).resolve(), Path(out).resolve()):
        raise OutputError(f"{warped} lies in {out}. Give the warped atlases a directory of their own.")
    library = open_library(atlases, exclude)
    _check_output_directories([out, warped], library.directory)
    with Run("segment", inputs=(mr, library.directory), overwrite=overwrite, progress=progress) as run:
        return run_segmentation(run, mr, library, registration_options, fusion_options, out, warped)


def run_segmentation(
    run: Run,
    mr: VolumeSource,
    library: AtlasLibrary,
    registration_options: RegistrationOptions,
    fusion_options: FusionOptions,
    output_directory: Path | str | None,
    warped_directory: Path | str | None = None,
) -> Segmentation:
    """Do the work of `segment` in the caller's `run`, which writes `run.record` when its block ends.

    Until then, the caller may add its own entries to `run.record.results`.
    """
    result_staging = warped_staging = None
    warped_record = RunRecord("register", timings=run.record.timings)
    if output_directory is not None:
        result_staging = run.open_directory(output_directory, list_result_files(fusion_options.review))
    if warped_directory is not None:
        warped_staging = run.open_directory(warped_directory, [NAMES_FILE], warped_record)

    target = read_target(run, mr)
    registered = run_registration(run, target, library, registration_options, 0.7)
    warped_record.settings, warped_record.config = dict(run.record.settings), dict(run.record.config)
    result = run_fusion(run, target, registered.create_aligned_atlases(), registered.outcomes, fusion_options)
    if warped_staging:
        with record_duration(run.record.timings, "writing warped atlases"):
            progress = run.allocate_progress(0.97)
            write_warped_atlases(
                warped_staging, warped_record, registered, target.image, target.output_grid, progress
            )
    if result_staging:
        with run.track_stage("writing", "Writing results", 1):
            write_segmentation_result(result_staging, run.record, result, target.image)
    return result


def register(
    mr: VolumeSource,
    atlases: LibrarySource,
    out: Path | str,
    *,
    registration: str = DEFAULT_REGISTRATION,
    metric: str = DEFAULT_METRIC,
    preprocessing: Preprocessing | str = DEFAULT_PREPROCESSING,
    exclude: Collection[str] = (),
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[AtlasOutcome]:
    """Register a library of atlases to an MR, and store the usable ones for `fuse_registered`.

    Args:
        mr: The target MR: an image file, a DICOM directory or a `Volume`.
        atlases: A directory of cases, an `AtlasLibrary`, or a sequence of `Atlas`. Each atlas needs an MR.
        out: The directory for the warped atlases. Each becomes a case directory on the grid of `mr`.
        registration: The registration method: `bone`, the default, or the slower `elastix`.
        metric: The image similarity metric of `bone` registration. The default is `feature-ncc`.
        preprocessing: The preprocessing of every MR: `none`, the default, `paper` or a `Preprocessing`.
        exclude: The names of atlases to omit. By default all take part.
        overwrite: Whether to replace an earlier result in `out`. By default it is an error.
        progress: A callback that receives the name of the stage and the completed fraction of the job.

    Returns:
        The outcome of each atlas, sorted by name.

    Raises:
        InputError: The MR, an atlas or an option is invalid.
        OrientationError: The MR matches the atlases only when it is rotated by 180 degrees.
        RegistrationError: No atlas could be registered.
        OutputError: `out` or the atlas cache cannot be written, or a result exists.
        ResourceError: There is too little memory for an MR of this size.
    """
    options = RegistrationOptions(registration, metric, resolve_preprocessing(preprocessing), exclude)
    library = open_library(atlases, exclude)
    _check_output_directories([out], library.directory)
    with Run("register", inputs=(mr, library.directory), overwrite=overwrite, progress=progress) as run:
        staging = run.open_directory(out, [NAMES_FILE])
        target = read_target(run, mr)
        registered = run_registration(run, target, library, options, 0.7)
        write_warped_atlases(
            staging, run.record, registered, target.image, target.output_grid, run.allocate_progress(1)
        )
    return registered.outcomes


def fuse_registered(
    warped: Path | str,
    mr: VolumeSource,
    out: Path | str | None = None,
    *,
    method: str = DEFAULT_METHOD,
    settings: FusionSettings | None = None,
    exclude: Collection[str] = (),
    kvp: int | None = None,
    review: bool = False,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Segmentation:
    """Fuse atlases that are already registered to an MR, as the second half of `segment` does.

    Args:
        warped: The directory that `register` wrote for `mr`, or a directory of cases that another program
            has resampled to the grid of `mr`.
        mr: The MR to segment: an image file, a DICOM directory or a `Volume`.
        out: The directory for the results. By default they are only returned.
        method: The label fusion method. The default, `l-image`, weights atlases by local image similarity.
        settings: The settings of label fusion. By default the method uses its own.
        exclude: The names of atlases to omit. By default all take part.
        kvp: The tube voltage of the atlases' CTs, from 70 to 150 kV, and so of the pseudo-CT. By default
            each CT is converted to 120 kV from the voltage that it states.
        review: Whether to add the map of the atlases' disagreement, and its regions to check.
        overwrite: Whether to replace an earlier result in `out`. By default it is an error.
        progress: A callback that receives the name of the stage and the completed fraction of the job.

    Returns:
        The same kind of result as `segment` returns.

    Raises:
        InputError: The MR, an atlas or an option is invalid, or the atlases were registered to another MR.
        RegistrationError: The atlases agree on no bone.
        OutputError: `out` cannot be written, or a result exists.
        ResourceError: There is too little memory for an MR of this size.
    """
    options = FusionOptions(method, settings or FusionSettings(), kvp, review)
    _check_output_directories([out], warped)
    with Run("fuse", inputs=(mr, warped), overwrite=overwrite, progress=progress) as run:
        staging = None if out is None else run.open_directory(out, list_result_files(review))
        target = read_target(run, mr)
        stored = read_warped_atlases(Path(warped), target.image, exclude, mr)
        run.record.settings |= stored.record.settings
        run.record.config |= stored.record.config
        result = run_fusion(run, target, stored.atlases, stored.outcomes, options)
        if staging:
            with run.track_stage("writing", "Writing results", 1):
                write_segmentation_result(staging, run.record, result, target.image)
    return result


def _check_output_directories(
    output_directories: Collection[Path | str | None], library_directory: Path | str | None
) -> None:
    for output_directory in output_directories:
        if output_directory is not None and library_directory is not None:
            check_output_outside_library(output_directory, library_directory)
