"""Case directories: the layout that atlas libraries, training sets and cohorts share."""

import os
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from boneatlas.common.anatomy import ANY_BONE, BONE_THRESHOLD_HU
from boneatlas.common.errors import InputError
from boneatlas.common.files.choices import CHOICE_SEPARATOR, CHOICES_FILE, read_choices, split_choice
from boneatlas.common.files.paths import get_name_key, sort_paths
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io.file_names import find_file_ignoring_case, is_hidden, list_visible_files, split_extension
from boneatlas.io.formats import list_header_extensions, list_image_extensions
from boneatlas.io.images import read_ct
from boneatlas.io.label_names import find_names_file
from boneatlas.io.labels import read_labels

ROLES = ("mr", "ct", "labels", "mask", "pet")
# In order of preference. SynthRAD2025's ct_def is registered to the MR deformably, and its ct only rigidly.
STEMS_BY_ROLE = {role: (role,) for role in ROLES} | {"ct": ("ct_def", "ct")}
# The empty extension matches a DICOM directory.
DICOM_EXTENSIONS = (".dcm", "")


@dataclass(frozen=True)
class Case:
    """The images of one subject. Each is an image file or a DICOM directory, and each may be missing.

    `errors` holds the messages about the directory's listing. They are stored instead of raised, so that
    one invalid case need not stop a cohort. A role that has an error has no path.
    """

    name: str
    directory: Path
    mr: Path | None = None
    ct: Path | None = None
    labels: Path | None = None
    mask: Path | None = None
    pet: Path | None = None
    errors: tuple[str, ...] = ()

    def check_listing(self) -> None:
        """Raise an `InputError` that contains all of `errors`, if there are any."""
        if self.errors:
            raise InputError("\n".join(self.errors))

    def get_bone_source(self) -> Path:
        """Return the image that defines the case's bones: its label map, or else its CT."""
        self.check_listing()
        if source := self.labels or self.ct:
            return source
        raise InputError(f"{self.directory} has neither labels nor a CT. Add labels.nii.gz or ct.nii.gz.")

    def read_labels(self) -> LabelMap:
        """Read the case's label map, or else threshold its CT. The result has the grid of that file."""
        source = self.get_bone_source()
        return read_labels(source) if self.labels else threshold_bone(read_ct(source))

    def list_files(self) -> list[Path]:
        """List every file whose contents affect the case's MR, CT, labels or mask."""
        images = [path for path in (self.mr, self.ct, self.labels, self.mask) if path]
        names_file = find_names_file(split_choice(self.labels)[0]) if self.labels else None
        tables = [table for table in (names_file, *_find_choice_tables(self.directory)) if table]
        return [file for image in images for file in list_image_files(image)] + tables


def list_image_files(source: Path) -> list[Path]:
    """List the files that store the image `source`, which may be a directory or select one of its volumes."""
    path = split_choice(source)[0]
    return [*list_visible_files(path), *_find_data_files(path)]


def list_label_files(source: Path) -> list[Path]:
    """List the files that store the label map `source`, including its table of names."""
    names_file = find_names_file(split_choice(source)[0])
    return list_image_files(source) + ([names_file] if names_file else [])


def threshold_bone(ct: Volume) -> LabelMap:
    """Label the voxels of `ct` that are above `BONE_THRESHOLD_HU` as one unnamed bone."""
    return LabelMap((ct.array > BONE_THRESHOLD_HU).view("uint8"), ct.grid, {1: ANY_BONE})


def find_cases(
    directory: Path | str, exclude: Collection[str] = (), *, keep_invalid: bool = False
) -> list[Case]:
    """Return the cases in `directory`, sorted by name. There is at least one before `exclude` is applied.

    The cases may be grouped one level down, as SynthRAD groups them by region. The errors in their listings
    are raised together, or with `keep_invalid` left in `Case.errors` for the caller to report.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give a directory with one subdirectory per case.")
    cases = _read_cases(directory) or [
        case for group in _list_subdirectories(directory) for case in _read_cases(group)
    ]
    if not cases:
        if read_case(directory):
            raise InputError(
                f"{directory} is a single case. Give its parent directory, which holds the cases."
            )
        raise InputError(
            f"{directory} holds no cases. Give a directory with one subdirectory per case, "
            "each with files named like mr.nii.gz, ct.nii.gz and labels.nii.gz."
        )
    _check_unique_names(cases)
    included_names = exclude_names([case.name for case in cases], exclude, str(directory))
    cases = sorted((case for case in cases if case.name in included_names), key=lambda case: case.name)
    errors = dict.fromkeys(error for case in cases for error in case.errors)
    if errors and not keep_invalid:
        raise InputError("\n".join(errors))
    return cases


def exclude_names(names: Collection[str], exclude: Collection[str], library_description: str) -> set[str]:
    """Return the `names` that are not in `exclude`. An entry of `exclude` that matches none is an error."""
    excluded_names = set(map(_compose_unicode, exclude))
    if unknown_names := sorted(excluded_names - set(map(_compose_unicode, names))):
        raise InputError(
            f"{library_description} has no case named {', '.join(unknown_names)} to exclude. Check the name."
        )
    return {name for name in names if _compose_unicode(name) not in excluded_names}


def read_case(directory: Path) -> Case | None:
    """Return the case in `directory`, or None if none of its entries is named for a role."""
    entries = sort_paths(directory.iterdir())
    images_by_role = {role: images for role in ROLES if (images := _find_role_images(entries, role))}
    if not images_by_role:
        return None
    errors = [
        f"{directory} has more than one {role}: {', '.join(path.name for path in images)}. Keep one of them."
        for role, images in images_by_role.items()
        if len(images) > 1
    ]
    try:
        choices = _read_choices(directory)
    except InputError as error:
        return Case(directory.name, directory, errors=(*errors, str(error)))
    paths = {
        role: Path(f"{images[0]}{CHOICE_SEPARATOR}{choices[role]}") if choices.get(role) else images[0]
        for role, images in images_by_role.items()
        if len(images) == 1
    }
    return Case(directory.name, directory, errors=tuple(errors), **paths)


def _compose_unicode(name: str) -> str:
    """Normalize `name` to NFC: macOS may list it decomposed, while a keyboard types it composed."""
    return unicodedata.normalize("NFC", name)


def _check_unique_names(cases: Iterable[Case]) -> None:
    """Reject names that collide in the file system, because result directories are named for the cases."""
    case_by_key: dict[str, Case] = {}
    for case in cases:
        if (first := case_by_key.setdefault(get_name_key(case.name), case)) is not case:
            raise InputError(
                f"{first.directory} and {case.directory} have the same name. "
                "Rename one, or give the directory of one group."
            )


def _list_subdirectories(directory: Path) -> list[Path]:
    return sort_paths(entry for entry in directory.iterdir() if not is_hidden(entry.name) and entry.is_dir())


def _read_cases(directory: Path) -> list[Case]:
    return [case for case in map(read_case, _list_subdirectories(directory)) if case]


def _find_role_images(entries: list[Path], role: str) -> list[Path]:
    for stem in STEMS_BY_ROLE[role]:
        names = {stem + extension for extension in (*list_image_extensions(), *DICOM_EXTENSIONS)}
        if images := [entry for entry in entries if entry.name.lower() in names]:
            return images
    return []


def _find_data_files(image: Path) -> list[Path]:
    """Return the files that may hold the voxels of `image`, if it is a detached header."""
    stem, extension = split_extension(image)
    if extension not in list_header_extensions():
        return []
    header = image.read_bytes()
    siblings = sort_paths(entry for entry in image.parent.iterdir() if entry != image and entry.is_file())
    return [
        entry for entry in siblings if entry.name.startswith(f"{stem}.") or os.fsencode(entry.name) in header
    ]


def _find_choice_tables(directory: Path) -> list[Path]:
    """Return the library's `choices.csv` and then the case's own, which overrides it."""
    tables = (
        find_file_ignoring_case(parent / CHOICES_FILE) for parent in (directory.absolute().parent, directory)
    )
    return [table for table in tables if table]


def _read_choices(directory: Path) -> dict[str, str]:
    """Return, for each role that has one, the choice among the volumes or series in its image."""
    choices: dict[str, str] = {}
    for table in _find_choice_tables(directory):
        choices |= read_choices(table, ROLES)
    return choices
