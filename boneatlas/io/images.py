"""Reading and writing images, in DICOM and in every format of the registry in `formats.py`."""

import logging
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.common.files.acquisition import Acquisition, append_acquisition, read_acquisition
from boneatlas.common.files.choices import CHOICE_SEPARATOR, CHOICES_FILE, select_volume_index, split_choice
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import clean_ct, clean_mr
from boneatlas.core.volume import Volume, VolumeMetadata
from boneatlas.io.errors import create_corrupt_file_error
from boneatlas.io.formats import Reader, Writer, describe_writable_extensions, find_image_format
from boneatlas.io.header_checks import check_image_size, check_scan
from boneatlas.io.signatures import is_dicom, is_interfile
from boneatlas.io.stored_image import StoredImage
from boneatlas.io.unsupported_formats import check_supported_content

logger = logging.getLogger(__name__)

GRID_CHOICES = ("sform", "qform")

type VolumeSource = Volume | Path | str
"""A volume in memory, or the path of an image file or a DICOM directory with an optional `#` choice."""


def read_volume(source: VolumeSource) -> Volume:
    """Read a 3D image in its stored data type, without checking its intensities.

    Args:
        source: An image file (NIfTI, NRRD, MetaImage or another format that ITK reads), or a directory
            with a DICOM series. If it holds several volumes, append `#` and a number or a series
            description, as in `scan.nii.gz#2`. If the two transforms of a NIfTI file disagree, append
            `#sform` or `#qform`. A `Volume` is returned unchanged.

    Returns:
        The image, on a grid in LPS millimetres. Its `metadata` comes from a DICOM header, or from the
        description that `write_volume` stored.

    Raises:
        InputError: `source` does not exist, is not a 3D scalar image, or does not identify one volume.
        CorruptFileError: A file is truncated or damaged.
        ResourceError: The image does not fit in memory.
    """
    return read_scan(source, modality=None)


def read_mr(source: VolumeSource) -> Volume:
    """Read an MR image, and check that it is one.

    Args:
        source: A path in any form that `read_volume` accepts, or a `Volume`, which is not modified.

    Returns:
        The image, in which the background value replaces negative padding and values that are not finite.

    Raises:
        InputError: The image is blank, its header or its intensities show another modality, or
            `read_volume` rejects it.
        ResourceError: The image does not fit in memory.
    """
    volume = read_scan(source, "MR")
    return volume.with_array(clean_mr(volume.array, get_source_name(source, "The MR")))


def read_ct(source: VolumeSource) -> Volume:
    """Read a CT, and check that it is in Hounsfield units.

    Args:
        source: A path in any form that `read_volume` accepts, or a `Volume`, which is not modified.

    Returns:
        The image, in which air (-1024 HU) replaces NaN and the scanner's padding value.

    Raises:
        InputError: The image is blank, is not a CT in Hounsfield units, or `read_volume` rejects it.
        ResourceError: The image does not fit in memory.
    """
    volume = read_scan(source, "CT")
    return volume.with_array(clean_ct(volume.array, volume.grid.spacing, get_source_name(source, "The CT")))


def read_scan(source: VolumeSource, modality: str | None) -> Volume:
    """Read one 3D image, and reject it if its header names a DICOM modality other than `modality`."""
    if isinstance(source, Volume):
        return source
    image = open_image(source)
    check_scan(source, image, modality)
    return load_volume(image)


def read_mask(source: VolumeSource) -> Volume:
    """Read a Boolean mask, which is true where the image, or any layer of a segmentation, is above 0."""
    if isinstance(source, Volume):
        mask = Volume(source.array > 0, source.grid)
    else:
        image = open_image(source)
        is_inside = image.load() > image.quantization_step / 2  # A scaled 0 has a rounding error.
        mask = Volume(np.asarray(is_inside.any(axis=0), order="C"), image.grid)
    if not mask.array.any():
        raise InputError(
            f"{get_source_name(source, 'The mask')} is an empty mask: no voxel is above 0. "
            "Mark the valid region in it, or leave it out."
        )
    return mask


def read_grid(source: VolumeSource) -> Grid:
    """Return the grid of an image, after every check that does not need its voxels."""
    if isinstance(source, Volume):
        return source.grid
    image = open_image(source)
    image.check_not_truncated()
    return image.grid


def write_volume(volume: Volume, path: Path | str, fields: Mapping[str, str] | None = None) -> None:
    """Write an image with its whole grid, including any shear. An existing file is replaced.

    ITK ignores the shear of a NIfTI file. Such a file therefore gets orthogonal axes, on which each slice is
    shifted by whole voxels. `read_volume` restores the sheared grid and its voxels exactly.

    Args:
        volume: The image. A Boolean array is stored as `uint8`. The tube voltage and the patient position
            in its `metadata` are appended to the field `description`.
        path: The output file, whose extension selects the format: `.nii.gz`, `.nii`, `.nrrd`, `.nhdr`,
            `.mha` or `.mhd`. Its directory must exist.
        fields: Text fields for the header, by default none. NIfTI stores only the field `description`.

    Raises:
        InputError: The extension does not name a format that can be written.
        OutputError: ITK could not write an NRRD or MetaImage file.
        OSError: The operating system could not create the file.
    """
    path = Path(path)
    write: Writer = pkgutil.resolve_name(_get_writer_entry_point(path))
    fields = dict(fields or {})
    acquisition = Acquisition(volume.metadata.kvp, volume.metadata.patient_position)
    if description := append_acquisition(fields.get("description", ""), acquisition):
        fields["description"] = description
    if volume.array.dtype == bool:
        volume = Volume(volume.array.view(np.uint8), volume.grid)
    write(volume, path, fields)


def check_writable_format(path: Path) -> None:
    """Reject an output path that `write_volume` would reject. Call this before a long computation."""
    _get_writer_entry_point(path)


def get_source_name(source: VolumeSource, default_name: str) -> str:
    """Return the name of `source` for a message: its path, or `default_name` for a volume in memory."""
    return default_name if isinstance(source, Volume) else str(source)


def open_image(source: Path | str) -> StoredImage:
    """Read and check the header. The result has one volume, unless it holds the layers of a segmentation."""
    path, choice = split_choice(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        if path.is_dir() or _is_dicom_file(path):
            from boneatlas.io.dicom.series import open_dicom

            # The choice selects a series, which `open_dicom` does.
            image, choice = open_dicom(source), None
        else:
            image = _open_file(path)
            acquisition = read_acquisition(path, image.fields.get("description", ""))
            image = replace(image, metadata=VolumeMetadata(*acquisition))
    except PermissionError as error:
        raise InputError(f"{error.filename} may not be read. Check its permissions.") from error
    image, choice = _select_grid(path, image, choice)
    logger.debug(
        "Opened %d volume(s) of shape %s with spacing %s mm.",
        image.volume_count,
        image.grid.shape,
        image.grid.spacing,
    )
    check_image_size(path, image)
    if image.is_segmentation or (image.volume_count == 1 and choice is None):
        return image
    descriptions = [f"volume {index + 1} along the fourth axis" for index in range(image.volume_count)]
    index = select_volume_index(path, descriptions, choice)
    return replace(image, volume_count=1, load=lambda: image.load()[index : index + 1].copy())


def load_volume(image: StoredImage) -> Volume:
    """Load the first volume of `image` as a C-contiguous array in the native byte order."""
    array = image.load()[0]
    native_array = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("="))
    return Volume(native_array, image.grid, metadata=image.metadata)


def _select_grid(path: Path, image: StoredImage, choice: str | None) -> tuple[StoredImage, str | None]:
    """Return `image` on the grid that the first part of `choice` names, and the rest of `choice`."""
    grid_name, _, volume_choice = (choice or "").partition(CHOICE_SEPARATOR)
    if grid_name.lower() in GRID_CHOICES:
        # A library's choice also applies to those of its files whose transforms agree.
        grid = image.conflicting_grids.get(grid_name.lower(), image.grid)
        return replace(image, grid=grid, conflicting_grids={}), volume_choice or None
    if not image.conflicting_grids:
        return image, choice
    first, second = image.conflicting_grids.values()
    distance_mm = np.linalg.norm(first.corners - second.corners, axis=1).max()
    raise InputError(
        f"{path} has an sform and a qform that disagree by up to {distance_mm:.3g} mm. ITK and Slicer use "
        "the qform, whereas nibabel, FSL and SPM use the sform. Choose one by adding it to the path, as in "
        f'"{path}{CHOICE_SEPARATOR}sform". For a case directory, put a row such as mr,sform in its '
        f"{CHOICES_FILE}."
    )


def _get_writer_entry_point(path: Path) -> str:
    image_format = find_image_format(path)
    if not (image_format and image_format.writer):
        raise InputError(
            f"{path.name} names no format that can be written. End it in {describe_writable_extensions()}."
        )
    return image_format.writer


def _is_dicom_file(path: Path) -> bool:
    """Return whether the file is DICOM. A registered extension takes precedence over the content."""
    return find_image_format(path) is None and is_dicom(path)


def _open_file(path: Path) -> StoredImage:
    if path.stat().st_size == 0:
        raise create_corrupt_file_error(path, "it is empty")
    if is_interfile(path):
        raise InputError(
            f"{path} is Interfile, which does not store the patient's position. "
            "Give the image as DICOM or NIfTI, in the patient's coordinates."
        )
    if image_format := find_image_format(path):
        read: Reader = pkgutil.resolve_name(image_format.reader)
        try:
            return read(path)
        except InputError:
            check_supported_content(path)
            raise
    # ITK recognizes further formats, such as TIFF, by their content.
    from boneatlas.io.itk import open_with_itk

    return open_with_itk(path)
