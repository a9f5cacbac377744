"""Training sets: a directory of cases, TotalSegmentator or VerSe as downloaded, or image and label pairs."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from boneatlas.common.anatomy import VERTEBRAE, normalize_name, standardize_name
from boneatlas.common.errors import InputError
from boneatlas.common.files.paths import sort_paths
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.alignment_checks import check_labels_inside
from boneatlas.datasets.cases import find_cases, list_image_files, list_label_files
from boneatlas.io.file_names import is_hidden
from boneatlas.io.images import VolumeSource, read_ct, read_mr, read_volume
from boneatlas.io.labels import read_labels

IMAGE_READERS = {"ct": read_ct, "mr": read_mr}
# VerSe added T13 after it had numbered the lumbar spine.
VERSE_NAMES = dict(enumerate((name for name in VERTEBRAE if name != "T13"), start=1))
VERSE_NAMES |= {26: "sacrum", 27: "coccyx", 28: "T13"}
VERSE_MASK_SUFFIX = "_seg-vert_msk.nii.gz"
TOTALSEGMENTATOR_BONE_PATTERN = re.compile(
    r"skull|mandible|sacrum|sternum|vertebrae_[CTL]\d+|rib_(left|right)_\d+"
    r"|(humerus|scapula|clavicula|femur|hip)_(left|right)"
)


@dataclass(frozen=True)
class LabelledCase:
    """A training case that is read on demand.

    Attributes:
        name: The name that identifies the case in messages.
        read_labels: The function that reads the bone labels.
        read_image: The function that reads the image, or None if the case has only labels.
        input_paths: The files that the two functions read, which no output may replace.
    """

    name: str
    read_labels: Callable[[], LabelMap]
    read_image: Callable[[], Volume] | None = None
    input_paths: Collection[Path] = ()

    def check_labels(self, labels: LabelMap) -> None:
        """Raise an `InputError` if the case's `labels` lie outside its image."""
        if self.read_image and labels.names:
            check_labels_inside(labels, self.read_image().grid, f"the labels of {self.name}", "its image")


def find_training_cases(
    directory: Path, modality: str | None, bone_names: Sequence[str]
) -> tuple[list[LabelledCase], str]:
    """Return the labelled cases in `directory` and their modality.

    If `modality` is None, it is "ct" unless the cases have only MR images. `bone_names` selects the mask
    files of a TotalSegmentator data set; if it is empty, those of all bones are read.
    """
    if public_cases := _find_totalsegmentator_cases(directory, bone_names) or _find_verse_cases(directory):
        if modality == "mr":
            raise InputError(f"{directory} contains CT images, not MR images. Omit `modality`.")
        return public_cases, "ct"
    cases = [case for case in find_cases(directory) if case.labels]
    if not cases:
        raise InputError(f"No case in {directory} has labels. Add a labels.nii.gz that names each bone.")
    has_mr, has_ct = any(case.mr for case in cases), any(case.ct for case in cases)
    modality = modality or ("mr" if has_mr and not has_ct else "ct")
    if modality == "mr" and not has_mr:
        raise InputError(f"No labelled case in {directory} has an MR. Add one, or omit `modality`.")
    return [
        LabelledCase(
            case.name, case.read_labels, _create_reader(getattr(case, modality), modality), case.list_files()
        )
        for case in cases
    ], modality


def create_cases_from_pairs(
    pairs: Sequence[tuple[VolumeSource | None, VolumeSource]], modality: str
) -> list[LabelledCase]:
    """Return one case for each (image, labels) pair, named "case 1", "case 2" and so on."""
    cases = []
    for number, (image, labels) in enumerate(pairs, start=1):
        paths = list_image_files(Path(image)) if isinstance(image, Path | str) else []
        paths += list_label_files(Path(labels)) if isinstance(labels, Path | str) else []
        cases.append(
            LabelledCase(
                f"case {number}", partial(read_labels, labels), _create_reader(image, modality), paths
            )
        )
    return cases


def _create_reader(image: VolumeSource | None, modality: str) -> Callable[[], Volume] | None:
    return partial(IMAGE_READERS[modality], image) if image else None


def _glob_visible(directory: Path, patterns: Iterable[str]) -> list[Path]:
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return sort_paths(path for path in paths if not any(map(is_hidden, path.relative_to(directory).parts)))


def _find_totalsegmentator_cases(directory: Path, bone_names: Sequence[str]) -> list[LabelledCase]:
    keys, cases = {normalize_name(name) for name in bone_names}, []
    for mask_directory in _glob_visible(directory, ("*/segmentations", "*/*/segmentations")):
        all_paths = {
            path.name.removesuffix(".nii.gz"): path for path in _glob_visible(mask_directory, ["*.nii.gz"])
        }
        mask_paths = {
            standardize_name(name): path
            for name, path in all_paths.items()
            if (normalize_name(name) in keys if keys else TOTALSEGMENTATOR_BONE_PATTERN.fullmatch(name))
        }
        ct_path = mask_directory.parent / "ct.nii.gz"
        if mask_paths and ct_path.is_file():
            cases.append(
                LabelledCase(
                    mask_directory.parent.relative_to(directory).as_posix(),
                    partial(_read_masks_as_labels, mask_paths),
                    partial(read_ct, ct_path),
                    (ct_path, *mask_paths.values()),
                )
            )
    return cases


def _read_masks_as_labels(mask_paths: dict[str, Path]) -> LabelMap:
    """Merge one mask file per bone. Every subject has a file for every bone, and most of them are empty."""
    labels = None
    for value, (name, path) in enumerate(mask_paths.items(), start=1):
        mask = read_volume(path)
        if labels is None:
            labels = LabelMap(np.zeros(mask.grid.shape, np.min_scalar_type(len(mask_paths))), mask.grid, {})
        if mask.array.any():
            labels.array[resample(mask.with_array(mask.array > 0), labels.grid).array] = value
            labels.names[value] = name
    assert labels
    return labels


def _find_verse_cases(directory: Path) -> list[LabelledCase]:
    cases = []
    patterns = (f"{parents}derivatives/*/*{VERSE_MASK_SUFFIX}" for parents in ("", "*/", "*/*/"))
    for mask_path in _glob_visible(directory, patterns):
        dataset_directory, stem = mask_path.parents[2], mask_path.name.removesuffix(VERSE_MASK_SUFFIX)
        ct_path = dataset_directory / "rawdata" / mask_path.parent.name / f"{stem}_ct.nii.gz"
        cases.append(
            LabelledCase(
                (dataset_directory.relative_to(directory) / stem).as_posix(),
                partial(_read_verse_labels, mask_path),
                partial(read_ct, ct_path) if ct_path.is_file() else None,
                (ct_path, mask_path),
            )
        )
    return cases


def _read_verse_labels(mask_path: Path) -> LabelMap:
    labels = read_labels(mask_path)
    names = {value: VERSE_NAMES.get(value, name) for value, name in labels.names.items()}
    return LabelMap(labels.array, labels.grid, names)
