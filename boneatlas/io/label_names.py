"""The location of the CSV table that names the values of a label map."""

import os
from pathlib import Path

from boneatlas.common.files.tables import NAMES_FILE
from boneatlas.io.file_names import SEGMENTATION_EXTENSIONS, find_file_ignoring_case, split_extension
from boneatlas.io.formats import list_image_extensions

LABELS_STEM = "labels"


def get_names_path(labels_path: Path) -> Path:
    """Return the sidecar table: `labels.csv` for `labels.nii.gz`, `fused.labels.csv` for `fused.nii.gz`."""
    stem = split_extension(labels_path)[0]
    return labels_path.with_name(NAMES_FILE if stem.lower() == LABELS_STEM else f"{stem}.{NAMES_FILE}")


def find_names_file(labels_path: Path) -> Path | None:
    """Return the sidecar table, or else a `labels.csv` that does not belong to other label maps."""
    labels_path = Path(os.path.normpath(labels_path.absolute()))
    if sidecar := find_file_ignoring_case(get_names_path(labels_path)):
        return sidecar
    stem, directory = split_extension(labels_path)[0].lower(), labels_path.parent
    table = find_file_ignoring_case(directory / NAMES_FILE)
    if stem.startswith(LABELS_STEM):  # `labels.nii.gz`, or an edited copy such as `labels_corrected.nii.gz`.
        # A library's table names its cases. A table next to a label map of its own names only that one.
        library_table = find_file_ignoring_case(directory.parent / NAMES_FILE)
        return table or (library_table if library_table and not _has_labels_image(directory.parent) else None)
    if not table or _has_labels_image(directory):
        return None
    # A subdirectory with its own table, such as a result directory, does not use this one.
    has_dependent_case = any(
        _has_labels_image(subdirectory) and not find_file_ignoring_case(subdirectory / NAMES_FILE)
        for subdirectory in directory.glob("*/")
    )
    return None if has_dependent_case else table


def _has_labels_image(directory: Path) -> bool:
    """Return whether `directory` has a label map such as `labels.nii.gz`, which `labels.csv` names."""
    extensions = set(list_image_extensions()) - set(SEGMENTATION_EXTENSIONS)
    names = {LABELS_STEM + extension for extension in extensions}
    return any(entry.name.lower() in names for entry in directory.glob("*"))
