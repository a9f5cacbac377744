"""Export of a result directory as DICOM, into the study of the series that was segmented."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from boneatlas.common.errors import InputError, OutputError
from boneatlas.common.files.choices import split_choice
from boneatlas.common.files.paths import is_same_path, is_within
from boneatlas.common.files.records import find_run_record
from boneatlas.common.options.pet import check_kvp
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.io.dicom.ct_series import write_ct_series
from boneatlas.io.dicom.seg import write_dicom_segmentation
from boneatlas.io.dicom.source import read_source_series
from boneatlas.io.images import read_volume
from boneatlas.io.labels import read_labels
from boneatlas.io.source_identity import SOURCE_KEY, SourceIdentity, compute_source_identity
from boneatlas.workflows.run import Run

SEGMENTATION_FILE = "labels.dcm"
CT_SERIES_DIRECTORY = "pseudo_ct"


@dataclass(frozen=True)
class SegmentEntry:
    """The entry of one DICOM segment in `run.json`: its segment number, its label value and its name."""

    number: int
    value: int
    name: str


def export(
    results: Path | str,
    dicom: Path | str,
    out: Path | str,
    *,
    kvp: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[Path]:
    """Export a result's labels as a DICOM SEG, and its pseudo-CT, if it has one, as a CT series.

    The new files belong to the study of the source series, so they contain its patient's name and ID.

    Args:
        results: The result directory of `segment`, `fuse_registered`, `adapt` or `propagate`.
        dicom: The DICOM series that was segmented, as a directory or a multi-frame file.
        out: The output directory. It must not be `results` or lie inside `dicom`.
        kvp: The tube voltage in kV to store in the pseudo-CT's header. None takes it from the `run.json` in
            `results`, and leaves it empty if there is none.
        overwrite: Whether to replace a previous export in `out`.
        progress: A callback that receives the current stage and the completed fraction.

    Returns:
        The path of `labels.dcm`, followed by that of the directory `pseudo_ct` if it was written.

    Raises:
        InputError: `results` has no labels, they were not made from `dicom`, or `kvp` is not supported.
        OutputError: `out` overlaps an input, or contains a result and `overwrite` is false.
    """
    result_directory, output_directory = Path(results), Path(out)
    labels_path = _find_image(result_directory, "labels")
    pseudo_ct_path = _find_image(result_directory, "pseudo_ct")
    if not labels_path:
        raise InputError(f"{results} has no labels.nii.gz. Give the directory of a finished segmentation.")
    if kvp is not None:
        check_kvp(kvp)
    _check_output_is_separate(output_directory, result_directory, split_choice(dicom)[0])
    names = [SEGMENTATION_FILE, CT_SERIES_DIRECTORY] if pseudo_ct_path else [SEGMENTATION_FILE]
    run = Run("export", inputs=(result_directory, dicom), overwrite=overwrite, progress=progress)
    # The libraries' warnings about non-conformant headers quote their values, including the patient's name.
    with run, warnings.catch_warnings(action="ignore"):
        staging_directory = run.open_directory(output_directory, names)
        with run.track_stage("read", "Reading the results", 0.2):
            labels = read_labels(labels_path)
            source = read_source_series(dicom, labels.grid, result_directory)
            _check_same_examination(result_directory, dicom)
        with run.track_stage("write_segmentation", "Writing the segmentation", 0.6):
            write_dicom_segmentation(labels, source, staging_directory / SEGMENTATION_FILE)
        if pseudo_ct_path:
            with run.track_stage("write_pseudo_ct", "Writing the pseudo-CT", 1.0):
                pseudo_ct = read_volume(pseudo_ct_path)
                stated_kvp = round(pseudo_ct.metadata.kvp or 0)
                kvp = run.record.settings["kvp"] = kvp or stated_kvp or _read_recorded_kvp(result_directory)
                write_ct_series(pseudo_ct, source, staging_directory / CT_SERIES_DIRECTORY, kvp)
        run.record.results["segments"] = [
            SegmentEntry(number, value, name)
            for number, (value, name) in enumerate(sorted(labels.names.items()), start=1)
        ]
    return [output_directory / name for name in names]


def _find_image(result_directory: Path, stem: str) -> Path | None:
    """Return the image called `stem`, which the workflows write as NIfTI and the Slicer module as NRRD."""
    candidates = (result_directory / f"{stem}.nii.gz", result_directory / f"{stem}.nrrd")
    return next(filter(Path.is_file, candidates), None)


def _check_output_is_separate(output_directory: Path, result_directory: Path, series_path: Path) -> None:
    resolved = output_directory.resolve()
    if is_same_path(resolved, result_directory.resolve()) or is_within(resolved, series_path.resolve()):
        raise OutputError(
            f"{output_directory} contains an input of the export. Choose a separate directory for `out`."
        )


def _check_same_examination(result_directory: Path, dicom: Path | str) -> None:
    """Reject a series other than the result's source. A result that records no source cannot be checked."""
    record = find_run_record(result_directory)
    if record and SOURCE_KEY in record.results:
        identity = SourceIdentity(**record.results[SOURCE_KEY])
    elif source_path := _find_image(result_directory, SOURCE_KEY):  # The Slicer module writes the scan.
        identity = compute_source_identity(read_volume(source_path))
    else:
        return
    if not identity.matches(compute_source_identity(read_volume(dicom))):
        raise InputError(
            f"The results in {result_directory} were not made from {dicom}: it has the same grid, but is "
            "another scan, possibly of another patient. Give the series that was segmented."
        )


def _read_recorded_kvp(result_directory: Path) -> int | None:
    record = find_run_record(result_directory)
    return record.settings.get("kvp") if record else None
