"""Fusion of label maps that are already aligned in patient space."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from boneatlas.common.anatomy import ANY_BONE, format_placeholder_name, normalize_name
from boneatlas.common.errors import InputError, OutputError
from boneatlas.common.files.paths import is_same_path
from boneatlas.common.files.tables import NAMES_FILE, read_names
from boneatlas.common.options.fusion import DEFAULT_LABEL_METHOD, FusionSettings, check_method
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.extents import extend_grid, find_grid_bounds, find_label_bounds, is_cropped_to_labels
from boneatlas.core.grid import Grid
from boneatlas.core.label_table import LabelTable
from boneatlas.fusion.aligned_atlas import AlignedAtlas, FusionResult, create_resampled_atlas
from boneatlas.fusion.encoding import BYTES_PER_VOXEL, encode_atlases, match_labels_by_name
from boneatlas.fusion.fuse import fuse_encoded_atlases
from boneatlas.io.file_names import SEGMENTATION_EXTENSIONS, split_extension
from boneatlas.io.images import VolumeSource, check_writable_format, get_source_name, read_grid, write_volume
from boneatlas.io.label_names import get_names_path
from boneatlas.io.labels import read_labels, write_segmentation
from boneatlas.io.memory import require_memory
from boneatlas.workflows.run import Run


def fuse_labels(
    label_maps: Sequence[VolumeSource],
    out: Path | str | None = None,
    *,
    method: str = DEFAULT_LABEL_METHOD,
    settings: FusionSettings | None = None,
    probability: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> FusionResult:
    """Fuse label maps that are aligned in patient space into one.

    Bones are matched by name, and by value where they have no name. Each label map votes only inside its
    own field of view, except that one that is cropped to its labels votes for background outside it.

    Args:
        label_maps: The label maps, each a path or a `LabelMap`. They may be on different grids.
        out: The file to which the fused labels are written. Their names are stored inside a `.seg.nrrd`,
            and otherwise in a table beside the file. By default, the labels are not written.
        method: The name of the fusion method. It cannot be one that needs images, such as `l-image`.
        settings: The method's settings. By default, the method's own defaults apply.
        probability: The file to which the probability of bone is written. By default, it is not written.
        overwrite: Whether existing output files are replaced. An input and an existing `labels.csv` are
            never replaced.
        progress: A callback that receives the current stage and the fraction that is complete.

    Returns:
        The fused labels, their probability and each label map's weight. Their grid is that of the first
        label map, extended where the others have labels outside it.

    Raises:
        InputError: The method is unknown or needs images, or a label map is unreadable, is empty or does
            not overlap the others.
        OutputError: An output exists and `overwrite` is false, or an output cannot be written.
    """
    check_method(method, has_images=False)
    if isinstance(label_maps, str | Path) or not label_maps:
        raise InputError("There is no list of label maps to fuse. Give at least one, in a list.")
    labels_path, probability_path = (None if path is None else Path(path) for path in (out, probability))
    _check_output_paths(labels_path, probability_path)
    atlases = _create_atlases(label_maps)
    with Run("fuse", inputs=label_maps, overwrite=overwrite, progress=progress) as run:
        staged_probability, staged_labels = (
            run.open_file(path) if path else None for path in (probability_path, labels_path)
        )
        encoded_atlases = encode_atlases(atlases, run.allocate_progress(0.25))
        encoded_atlases, table = match_labels_by_name(encoded_atlases)
        shared_names_path = _find_shared_names_file(labels_path) if labels_path else None
        if labels_path and shared_names_path:
            _check_shared_names(shared_names_path, table, labels_path)
        fusion = fuse_encoded_atlases(
            encoded_atlases, method, settings or FusionSettings(), run.allocate_progress(0.95)
        )
        if staged_labels:
            write_segmentation(fusion.labels, staged_labels)
            if shared_names_path:
                get_names_path(staged_labels).unlink()
        if staged_probability:
            write_volume(fusion.probability, staged_probability)
    return fusion


def _check_output_paths(labels_path: Path | None, probability_path: Path | None) -> None:
    for path in filter(None, (labels_path, probability_path)):
        check_writable_format(path)
    if labels_path and probability_path and is_same_path(labels_path.resolve(), probability_path.resolve()):
        raise OutputError(f"{labels_path} cannot hold both the labels and the probability. Give two names.")


def _create_atlases(sources: Sequence[VolumeSource]) -> list[AlignedAtlas]:
    """Return a uniquely named atlas for each source, on the first grid extended to contain all labels."""
    grids = [read_grid(source) for source in sources]
    names = [get_source_name(source, f"label map {number}") for number, source in enumerate(sources, start=1)]
    names = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
    output_grid, cropped_flags = grids[0], [False] * len(sources)
    if not all(grid.upright().matches(output_grid.upright()) for grid in grids):
        _check_grids_overlap(names, grids)
        label_bounds = []
        for index, labels in enumerate(map(read_labels, sources)):
            cropped_flags[index] = is_cropped_to_labels(labels)
            label_bounds.append(find_label_bounds(labels, grids[0]))
        output_grid = extend_grid(grids[0], *label_bounds)
        require_memory(BYTES_PER_VOXEL * output_grid.voxel_count, "The grid that contains all label maps")
    atlases = [
        create_resampled_atlas(name, partial(read_labels, source), grid, output_grid)
        for name, source, grid in zip(names, sources, grids, strict=True)
    ]
    return [
        replace(atlas, load_fov_mask=None) if is_cropped else atlas
        for atlas, is_cropped in zip(atlases, cropped_flags, strict=True)
    ]


def _check_grids_overlap(names: Sequence[str], grids: Sequence[Grid]) -> None:
    """Raise `InputError` unless each grid overlaps the first, directly or by way of the other grids."""
    first_indices, last_indices = np.stack([find_grid_bounds(grid, grids[0]) for grid in grids], axis=1)
    starts_before_end = (first_indices[:, np.newaxis] <= last_indices).all(axis=2)
    overlaps = starts_before_end & starts_before_end.T
    is_connected = np.arange(len(grids)) == 0
    for _ in grids:
        is_connected |= overlaps[is_connected].any(axis=0)
    if not is_connected.all():
        raise InputError(
            f"{names[is_connected.argmin()]} does not overlap {names[0]}. "
            "Label maps must be aligned in patient space: register them first."
        )


def _find_shared_names_file(labels_path: Path) -> Path | None:
    """Return the existing `labels.csv` that would name the result, if any. Other files may depend on it."""
    names_path = get_names_path(labels_path)
    stores_own_names = split_extension(labels_path)[1] in SEGMENTATION_EXTENSIONS
    is_shared = names_path.name == NAMES_FILE and names_path.exists() and not stores_own_names
    return names_path if is_shared else None


def _check_shared_names(names_path: Path, table: LabelTable, labels_path: Path) -> None:
    """Raise `OutputError` unless the file `names_path` gives the values of `table` the same names."""
    existing_names = {value: normalize_name(name) for value, name in read_names(names_path).items()}
    for value, name in table.names.items():
        needs_entry = value in existing_names or name not in (ANY_BONE, format_placeholder_name(value))
        if needs_entry and existing_names.get(value) != normalize_name(name):
            raise OutputError(
                f"{names_path} would misname the bones of {labels_path.name}, and is never replaced. "
                "Give the result another name, such as fused.nii.gz."
            )
