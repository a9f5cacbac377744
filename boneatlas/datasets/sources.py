"""The sources that the atlases of a library load from: case directories and memory."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.errors import BoneAtlasError, InputError
from boneatlas.common.files.choices import split_choice
from boneatlas.common.files.tables import read_names
from boneatlas.core.field_of_view import restrict_to_fov
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.datasets.alignment_checks import (
    check_labels_inside,
    check_mask_includes_bone,
    do_grids_overlap,
)
from boneatlas.datasets.atlas import Atlas, Modality
from boneatlas.datasets.cases import Case, threshold_bone
from boneatlas.datasets.digests import compute_volume_digest, identify_case
from boneatlas.io.header_checks import check_scan
from boneatlas.io.images import open_image, read_ct, read_mask, read_mr
from boneatlas.io.label_names import find_names_file
from boneatlas.io.labels import read_labels

READERS_BY_MODALITY = {Modality.MR: read_mr, Modality.CT: read_ct}


@dataclass(frozen=True)
class HeaderReport:
    """What is known about an atlas before its voxels load: its `errors`, and its valid volumes' `grids`."""

    errors: list[str]
    grids: list[Grid]


class AtlasSource(Protocol):
    """One atlas of a library, which can be identified and inspected without loading it."""

    @property
    def name(self) -> str:
        """The name of the atlas."""

    @property
    def description(self) -> str:
        """How an error message refers to the atlas."""

    def inspect_headers(self, required_modalities: Collection[Modality]) -> HeaderReport:
        """Check all that can be checked without voxels, including that the required images exist."""

    def identify_contents(self) -> object:
        """Return a value for `compute_digest` that changes with the atlas's contents, but not its name."""

    def load_atlas(self) -> Atlas:
        """Return the atlas, after checking its voxels. It may be called from any thread."""


@dataclass(frozen=True)
class CaseSource:
    """An atlas in a case directory.

    A case without labels gets them by thresholding its CT, and is then valid only in the CT's field of view.
    """

    case: Case

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def description(self) -> str:
        return str(self.case.directory)

    def inspect_headers(self, required_modalities: Collection[Modality]) -> HeaderReport:
        case, errors, grids = self.case, list(self.case.errors), {}
        if not case.errors:
            errors += [
                f"{case.directory} has no {modality.upper()}. "
                f"Add {modality}.nii.gz, or a DICOM directory named {modality}."
                for modality in required_modalities
                if not getattr(case, modality)
            ]
            try:
                case.get_bone_source()
            except InputError as error:
                errors.append(str(error))
        for role in (*Modality, "labels", "mask"):
            if path := getattr(case, role):
                try:
                    grids[path] = _read_checked_grid(path, role)
                except BoneAtlasError as error:
                    errors.append(str(error))
        if (primary_path := self._get_primary_path()) in grids:
            errors += [
                f"{path} lies outside {primary_path}. Check that both are of one subject, and align them."
                for path, grid in grids.items()
                if not do_grids_overlap(grid, grids[primary_path])
            ]
        return HeaderReport(errors, list(grids.values()))

    def identify_contents(self) -> object:
        return identify_case(self.case)

    def load_atlas(self) -> Atlas:
        case = self.case
        if errors := self.inspect_headers(()).errors:
            raise InputError("\n".join(errors))
        images: dict[str, Volume] = {
            modality: read_image(path)
            for modality, read_image in READERS_BY_MODALITY.items()
            if (path := getattr(case, modality))
        }
        valid_mask = read_mask(case.mask) if case.mask else None
        if case.labels:
            labels = read_labels(case.labels)
        else:
            labels = threshold_bone(images[Modality.CT])
            if not labels.array.any():
                raise InputError(
                    f"{case.ct} has no bone above {BONE_THRESHOLD_HU} HU. Add labels to the case."
                )
            valid_mask = restrict_to_fov(valid_mask, labels.grid)
        if primary_image := next(iter(images.values()), None):
            check_labels_inside(labels, primary_image.grid, case.get_bone_source(), self._get_primary_path())
        if valid_mask and case.mask:
            check_mask_includes_bone(valid_mask, labels, case.mask)
        return Atlas(case.name, labels, images, valid_mask)

    def _get_primary_path(self) -> Path | None:
        """Return the first image in the order of `Modality`. The other volumes must overlap it."""
        return next(filter(None, (getattr(self.case, modality) for modality in Modality)), None)


@dataclass(frozen=True)
class MemorySource:
    """An atlas in memory. Loading it checks and normalizes its volumes as reading their files would."""

    atlas: Atlas

    @property
    def name(self) -> str:
        return self.atlas.name

    @property
    def description(self) -> str:
        return f"Atlas {self.name}"

    def inspect_headers(self, required_modalities: Collection[Modality]) -> HeaderReport:
        errors = [
            f"{self.description} has no {modality.upper()}. Add one to its images, with the key '{modality}'."
            for modality in required_modalities
            if modality not in self.atlas.images
        ]
        grids = {role: volume.grid for role, volume in self._get_volumes().items()}
        primary_role, primary_grid = next(iter(grids.items()))
        errors += [
            f"{self.description}: its {role} lies outside its {primary_role}. "
            "Check that both are of one subject, and align them."
            for role, grid in grids.items()
            if not do_grids_overlap(grid, primary_grid)
        ]
        return HeaderReport(errors, list(grids.values()))

    def identify_contents(self) -> object:
        digests = {role: compute_volume_digest(volume) for role, volume in self._get_volumes().items()}
        ct_kvp = self.atlas.ct.metadata.kvp if self.atlas.ct else None
        return digests, sorted(getattr(self.atlas.labels, "names", {}).items()), ct_kvp

    def load_atlas(self) -> Atlas:
        atlas = self.atlas
        try:
            images: dict[str, Volume] = {
                modality: read_image(atlas.images[modality])
                for modality, read_image in READERS_BY_MODALITY.items()
                if modality in atlas.images
            }
            labels = read_labels(atlas.labels)
            valid_mask = read_mask(atlas.valid_mask) if atlas.valid_mask else None
            if primary_image := next(iter(images.values()), None):
                check_labels_inside(labels, primary_image.grid, "the label map", "the image")
            if valid_mask:
                check_mask_includes_bone(valid_mask, labels, "The mask")
        except InputError as error:
            raise InputError(f"{self.description}: {error}") from error
        return Atlas(atlas.name, labels, images, valid_mask)

    def _get_volumes(self) -> dict[str, Volume]:
        """Return the volumes by role, starting with the images in the order of `Modality`."""
        images = {str(modality): self.atlas.images.get(modality) for modality in Modality}
        volumes = images | {"label map": self.atlas.labels, "mask": self.atlas.valid_mask}
        return {role: volume for role, volume in volumes.items() if volume}


def _read_checked_grid(path: Path, role: str) -> Grid:
    image = open_image(path)
    image.check_not_truncated()
    if role in Modality:
        check_scan(path, image, role.upper())
    if role == "labels" and not image.is_segmentation and (table := find_names_file(split_choice(path)[0])):
        read_names(table)
    return image.grid
