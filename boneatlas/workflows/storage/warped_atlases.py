"""Registered atlases as case directories on the target's grid.

`register` writes them, and `fuse_registered` reads them.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.common.files.records import RunRecord, find_run_record
from boneatlas.common.files.tables import NAMES_FILE, write_names
from boneatlas.common.progress import Progress, track_progress
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import MIN_HU, replace_non_finite
from boneatlas.core.label_table import LabelTable, build_label_table, relabel
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.cases import Case, find_cases
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.io.images import (
    VolumeSource,
    get_source_name,
    open_image,
    read_grid,
    read_mask,
    read_volume,
    write_volume,
)
from boneatlas.io.labels import read_labels
from boneatlas.multiatlas.diagnostics import AtlasOutcome
from boneatlas.multiatlas.registered import RegisteredAtlas, RegisteredLibrary
from boneatlas.multiatlas.screening import RejectionCode

WRITING_BYTES_PER_VOXEL = 14
# An unversioned `run.json` has no rejection codes. This reason in it stands for the one that fusion needs.
UNVERSIONED_CODE_BY_REASON = {
    "it names the bones differently from most atlases, and may be a level off": RejectionCode.LEVEL_MISMATCH
}


@dataclass(frozen=True)
class WarpedAtlases:
    """The contents of a directory of warped atlases.

    Attributes:
        atlases: The atlases to fuse.
        outcomes: The outcomes of those atlases and of the ones that screening rejected, sorted by name.
        record: The record of the registration. It is empty if another program registered the atlases.
    """

    atlases: list[AlignedAtlas]
    outcomes: list[AtlasOutcome]
    record: RunRecord


def write_warped_atlases(
    directory: Path,
    record: RunRecord,
    library: RegisteredLibrary,
    target: Volume,
    output_grid: Grid,
    progress: Progress,
) -> None:
    """Write each used atlas on `output_grid`, and add the outcomes and the target's digest to `record`.

    `target` has the canonical axis order, and `output_grid` is the grid of its file.
    """

    def write_atlas(registered: RegisteredAtlas) -> None:
        case_directory = directory / registered.atlas.name
        case_directory.mkdir(parents=True)

        def write_role(role: str, volume: Volume) -> None:
            write_volume(resample(volume, output_grid), case_directory / f"{role}.nii.gz")

        write_role("labels", registered.warp_labels(library.grid))
        write_role("mask", registered.warp_valid_mask(library.grid))
        for modality in registered.atlas.modalities:
            write_role(modality, registered.warp_image(modality, library.grid))

    atlases = library.used_atlases
    pending = map_in_threads(write_atlas, atlases, WRITING_BYTES_PER_VOXEL * output_grid.voxel_count)
    list(track_progress(pending, len(atlases), "Writing warped atlases", progress))
    write_names(library.label_table.names, directory / NAMES_FILE)
    record.results |= {"atlases": library.outcomes, "target_digest": _compute_target_digest(target)}


def read_warped_atlases(
    directory: Path, target: Volume, exclude: Collection[str], source: VolumeSource | None = None
) -> WarpedAtlases:
    """Read the atlases in `directory` for `target`, which has the canonical axis order.

    The directory may also hold atlases that another program registered. `source` is what `target` was read
    from, because an unversioned record has the digest of the image with its negative padding.
    """
    record = find_run_record(directory) or RunRecord("register")
    digest = record.results.get("target_digest")
    if digest not in (None, _compute_target_digest(target)) and not (
        source and digest == _compute_target_digest(reorient_to_canonical(_read_warped_image(source, None)))
    ):
        raise InputError(
            f"The atlases in {directory} were registered to another MR. "
            "Give that MR, or register the atlases to this one."
        )
    outcome_by_name = {entry["name"]: _parse_outcome(entry) for entry in record.results.get("atlases", [])}
    rejected = [outcome for outcome in outcome_by_name.values() if not outcome.used]
    # A rejected atlas has no directory, but excluding it is not an error.
    cases = find_cases(directory, set(exclude) - {outcome.name for outcome in rejected})
    if not cases:
        raise InputError(f"No atlas is left in {directory}. Exclude fewer.")
    _check_grids(cases, target.grid)
    label_table = build_label_table(map_in_threads(lambda case: _read_warped_labels(case).names, cases))
    used = [outcome_by_name.get(case.name, AtlasOutcome(case.name, None, used=True)) for case in cases]
    return WarpedAtlases(
        [_create_aligned_atlas(case, label_table, target.grid) for case in cases],
        sorted([*used, *rejected], key=lambda outcome: outcome.name),
        record,
    )


def _parse_outcome(entry: Mapping[str, Any]) -> AtlasOutcome:
    if entry["used"]:
        return AtlasOutcome(entry["name"], entry["score"], used=True, placements=entry.get("placements", []))
    stored_code = entry.get("rejection_code") or UNVERSIONED_CODE_BY_REASON.get(entry["reason"])
    code = RejectionCode(str(stored_code)) if stored_code in RejectionCode else RejectionCode.UNSPECIFIED
    return AtlasOutcome(entry["name"], entry["score"], False, entry["reason"], rejection_code=code)


def _check_grids(cases: Sequence[Case], target_grid: Grid) -> None:
    for case in cases:
        for path in filter(None, (case.mr, case.labels or case.ct)):
            if not read_grid(path).upright().matches(target_grid):
                raise InputError(f"{path} is not on the target's grid. Register the atlases to it first.")


def _create_aligned_atlas(case: Case, label_table: LabelTable, target_grid: Grid) -> AlignedAtlas:
    mr, mask, ct = case.mr, case.mask, case.ct
    return AlignedAtlas(
        case.name,
        lambda: resample(relabel(_read_warped_labels(case), label_table), target_grid),
        (lambda: resample(read_mask(mask), target_grid)) if mask else None,
        (lambda grid: resample(_read_warped_image(mr, None), grid)) if mr else None,
        (lambda indices: resample(_read_warped_image(ct, MIN_HU), target_grid).array.take(indices))
        if ct
        else None,
        (lambda grid: resample(_read_warped_image(ct, MIN_HU), grid, fill=None)) if ct else None,
        open_image(ct).metadata.kvp if ct else None,
    )


def _read_warped_image(source: VolumeSource, fill: float | None) -> Volume:
    """Read an image with `fill`, or else its minimum, in place of the NaN that other programs pad with."""
    volume = read_volume(source)
    return volume.with_array(replace_non_finite(volume.array, fill, get_source_name(source, "The MR")))


def _read_warped_labels(case: Case) -> LabelMap:
    return read_labels(case.labels, allow_empty=True) if case.labels else case.read_labels()


def _compute_target_digest(target: Volume) -> str:
    """Return the `target_digest` of `run.json`. Stored directories depend on this exact definition."""
    return hashlib.sha256(np.ascontiguousarray(target.array[::2, ::2, ::2], np.float32).data).hexdigest()[:16]
