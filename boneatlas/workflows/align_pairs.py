"""The `align` workflow, which makes an atlas library from pairs of MR and CT that are not yet aligned."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.errors import InputError, OutputError, RegistrationError
from boneatlas.common.files.paths import is_within
from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.core.field_of_view import create_fov_mask
from boneatlas.core.grid import SAME_GRID_TOLERANCE, Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.alignment_checks import check_labels_inside
from boneatlas.datasets.cases import Case, find_cases, threshold_bone
from boneatlas.io.images import read_ct, read_grid, read_mask, read_mr, read_volume, write_volume
from boneatlas.io.labels import read_labels, write_labels
from boneatlas.registration.mr_to_ct import DEFAULT_ALIGNMENT, AlignmentConfig, align_mr_to_ct
from boneatlas.registration.transforms.deformation import Deformation
from boneatlas.reports.html import write_page, write_report
from boneatlas.workflows.run import Run

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class PairResult:
    """The outcome of aligning one case. The names of the fields are keys in `run.json`.

    Attributes:
        case: The name of the case.
        score: How reliably the CT's densest bone is darker in the aligned MR than the soft tissue near it:
            1 is always, and 0 is chance. It is None if the images could not be read or registered.
        failure: The reason why the case is not in the new library, or None if it is.
    """

    case: str
    score: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class _CaseImages:
    mr: Volume
    ct: Volume
    labels: LabelMap | None
    mask: Volume | None
    pet: Volume | None

    def is_in_mr_space(self, volume: Volume) -> bool:
        return _shares_voxels(volume.grid, self.mr.grid) and not _shares_voxels(volume.grid, self.ct.grid)


def align_pairs(
    library: Path | str, out: Path | str, *, overwrite: bool = False, progress: Progress = ignore_progress
) -> list[PairResult]:
    """Write a new library in which each case's MR is warped onto its CT.

    Each new case has a mask of the region in which the warped MR is valid. Labels and a mask are warped with
    the MR if they lie on its voxels and not on the CT's. Otherwise they stay with the CT, as a PET always
    does. A case that cannot be aligned is left out, and the result states why.

    Args:
        library: The directory of cases, each with an MR and a CT. It is never changed.
        out: The directory for the new library.
        overwrite: Whether an earlier result in `out` is replaced. By default it is an error.
        progress: A callback that receives the current stage and the completed fraction. By default, progress
            is not reported.

    Returns:
        The outcome for each case of `library`.

    Raises:
        InputError: A case has no MR or no CT, or the header of one of its images cannot be read.
        OutputError: `out` overlaps `library`, cannot be written, or holds a result and `overwrite` is false.
        RegistrationError: No case could be aligned.
    """
    library, output_directory, config = Path(library), Path(out), DEFAULT_ALIGNMENT
    cases = find_cases(library)
    _check_output_is_separate(library, cases, output_directory)
    _check_case_headers(cases)
    with Run("align", overwrite=overwrite, progress=progress) as run:
        directory = run.open_directory(output_directory, [REPORT_FILE, *(case.name for case in cases)])
        description = "Aligning MR to CT"
        with run.track_stage("align", description, 1.0) as stage_progress:
            tracked_cases = track_progress(cases, len(cases), description, stage_progress)
            results = [_align_case(case, directory / case.name, config) for case in tracked_cases]
        run.record.settings["least_score"] = config.min_score
        run.record.config["alignment"] = config
        run.record.results["pairs"] = results
        run.record.diagnostics += [
            Diagnostic(DiagnosticCode.PAIR_NOT_ALIGNED, f"{result.case} was left out. {result.failure}")
            for result in results
            if result.failure
        ]
        aligned_count = sum(not result.failure for result in results)
        if not aligned_count:
            heading = f"No pair in {library} could be aligned."
            raise RegistrationError("\n".join([heading, *run.record.warnings]))
        rows = [{"Case": pair.case, "Score": pair.score, "Kept": not pair.failure} for pair in results]
        write_page(
            directory / REPORT_FILE,
            title="MR aligned to CT",
            summary={"Pairs": len(results), "Aligned": aligned_count},
            tables={"Pairs": rows},
            warnings=run.record.warnings,
        )
    return results


def _list_image_paths(case: Case) -> list[Path]:
    return [path for path in (case.mr, case.ct, case.labels, case.mask, case.pet) if path]


def _check_output_is_separate(library: Path, cases: Sequence[Case], output_directory: Path) -> None:
    """Refuse any overlap, because `overwrite` would delete an input that lies inside an earlier result."""
    image_directories = [path.resolve().parent for case in cases for path in _list_image_paths(case)]
    resolved_output = output_directory.resolve()
    for input_directory in (library.resolve(), *image_directories):
        if is_within(resolved_output, input_directory) or is_within(input_directory, resolved_output):
            raise OutputError(
                f"{output_directory} overlaps the library {library}, which is never changed. "
                "Choose a directory outside it with `out`."
            )


def _check_case_headers(cases: Sequence[Case]) -> None:
    """Raise one error that lists every missing image and every unreadable header."""
    messages = []
    for case in cases:
        messages += [
            f"{case.directory} has no {role.upper()}. Add {role}.nii.gz, or remove the case from the library."
            for role, path in (("mr", case.mr), ("ct", case.ct))
            if not path
        ]
        for path in _list_image_paths(case):
            try:
                read_grid(path)
            except InputError as error:
                messages.append(str(error))
    if messages:
        raise InputError("\n".join(messages))


def _align_case(case: Case, output_directory: Path, config: AlignmentConfig) -> PairResult:
    try:
        images = _read_case_images(case)
        mr_mask = images.mask if images.mask and images.is_in_mr_space(images.mask) else None
        alignment = align_mr_to_ct(images.mr, images.ct, mr_mask, config)
    except (InputError, RegistrationError) as error:
        return PairResult(case.name, failure=str(error))
    score = round(alignment.score, 3)
    logger.info("A pair was aligned with the score %.3f.", score)
    if score < config.min_score:
        failure = (
            f"The CT's bone does not coincide with dark bone in the MR (score {score:.2f}, below "
            f"{config.min_score}). Check that both show the same part of one subject in the same orientation."
        )
        return PairResult(case.name, score, failure)
    _write_aligned_case(images, alignment.ct_to_mr, score, output_directory)
    return PairResult(case.name, score)


def _read_case_images(case: Case) -> _CaseImages:
    assert case.mr
    assert case.ct
    images = _CaseImages(
        mr=read_mr(case.mr),
        ct=read_ct(case.ct),
        labels=read_labels(case.labels) if case.labels else None,
        mask=read_mask(case.mask) if case.mask else None,
        pet=read_volume(case.pet) if case.pet else None,
    )
    if images.labels and not images.is_in_mr_space(images.labels):
        check_labels_inside(images.labels, images.ct.grid, case.labels, case.ct)
    return images


def _shares_voxels(first: Grid, second: Grid) -> bool:
    """Return whether the grids differ only in extent and axis order, as when labels are saved cropped."""
    first, second = first.upright(), second.upright()
    indices = second.to_index(first.corners)
    expected = np.rint(indices[0]) + first.to_index(first.corners)
    return bool(np.abs(indices - expected).max() <= SAME_GRID_TOLERANCE)


def _write_aligned_case(images: _CaseImages, ct_to_mr: Deformation, score: float, directory: Path) -> None:
    mr, ct, labels, mask = images.mr, images.ct, images.labels, images.mask

    def warp_to_ct[AnyVolume: Volume](volume: AnyVolume, fill: float = 0) -> AnyVolume:
        return resample(ct_to_mr.warp_volume(volume, ct.grid.upright(), fill), ct.grid)

    valid_mask = warp_to_ct(create_fov_mask(mr.grid)).array
    if mask:
        valid_mask &= (warp_to_ct(mask) if images.is_in_mr_space(mask) else resample(mask, ct.grid)).array
    aligned_mr = warp_to_ct(mr, fill=float(mr.array.min()))

    directory.mkdir()
    volumes = {"mr": aligned_mr, "ct": ct, "mask": ct.with_array(valid_mask), "pet": images.pet}
    for role, volume in volumes.items():
        if volume:
            write_volume(volume, directory / f"{role}.nii.gz")
    if labels:
        write_labels(warp_to_ct(labels) if images.is_in_mr_space(labels) else labels, directory)
    bone = threshold_bone(ct)
    write_report(
        directory / REPORT_FILE,
        title=f"{directory.name}: the CT's bone on the aligned MR",
        image=aligned_mr,
        labels=bone.with_array(bone.array * valid_mask),
        summary={"Score": score},
        tables={},
    )
