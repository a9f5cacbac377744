"""NRRD, MetaImage and the other formats that SimpleITK reads."""

import math
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from boneatlas.common.errors import BoneAtlasError, InputError, OutputError
from boneatlas.common.files.paths import fold_name
from boneatlas.common.files.sharing import move_path
from boneatlas.core.affine import RAS_TO_LPS
from boneatlas.core.arrays import Voxels
from boneatlas.core.itk import convert_to_itk, get_itk_grid
from boneatlas.core.volume import Volume
from boneatlas.io.errors import (
    create_2d_image_error,
    create_corrupt_file_error,
    create_geometry_error,
    create_non_scalar_error,
)
from boneatlas.io.file_names import split_extension
from boneatlas.io.formats import describe_readable_formats
from boneatlas.io.itk_integrity import (
    check_compressed_metaimage,
    check_file_length,
    check_metaimage_header,
    lacks_nrrd_gzip_trailer,
)
from boneatlas.io.itk_paths import open_input_alias, open_output_alias
from boneatlas.io.stored_image import StoredImage, VolumeStack
from boneatlas.io.unsupported_formats import check_supported_content

# ITK selects these classes by extension, but only if the extension is in lower case.
IMAGE_IO_BY_SUFFIX = {
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}


def open_with_itk(path: Path) -> StoredImage:
    """Read the header of an image. Vector components and axes beyond the third become separate volumes."""
    check_metaimage_header(path)
    with _open_reader(path) as reader:
        reader.ReadImageInformation()
    if reader.GetDimension() < 3:
        raise create_2d_image_error(path)
    if "complex" in sitk.GetPixelIDValueAsString(reader.GetPixelID()):
        raise create_non_scalar_error(path)
    try:
        grid = get_itk_grid(reader)
    except ValueError as error:
        raise create_geometry_error(path) from error
    volume_count = math.prod(reader.GetSize()[3:]) * reader.GetNumberOfComponents()
    component_bytes = sitk.Image([1, 1], reader.GetPixelID(), 1).GetSizeOfPixelComponent()
    data_bytes = volume_count * grid.voxel_count * component_bytes
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}

    def check_not_truncated() -> None:
        check_file_length(path, data_bytes)
        if lacks_nrrd_gzip_trailer(path, data_bytes):
            read_array(path)  # Only decompression distinguishes truncation from trailing bytes.

    def load() -> VolumeStack:
        check_not_truncated()
        check_compressed_metaimage(path, data_bytes)
        array = read_array(path)
        volumes = np.moveaxis(array, -1, 0) if reader.GetNumberOfComponents() > 1 else array
        return volumes.reshape(volume_count, *grid.shape)

    # ITK's image and its copy as an array are in memory at the same time.
    return StoredImage(grid, volume_count, 2 * component_bytes, load, fields, check_not_truncated)


def open_minc(path: Path) -> StoredImage:
    """Read the header of a MINC 2 image. Its coordinates are RAS, and ITK returns them unconverted."""
    image = open_with_itk(path)
    return replace(image, grid=image.grid.moved(RAS_TO_LPS))


def read_array(path: Path, image_io: str = "") -> Voxels:
    """Read the voxels with the ITK class `image_io`, which by default follows from the file."""
    with _open_reader(path, image_io) as reader:
        return sitk.GetArrayFromImage(reader.Execute())


def write_with_itk(volume: Volume, path: Path, fields: Mapping[str, str]) -> None:
    """Write a compressed image with the header `fields`, and read it back to verify that it is complete."""
    image = convert_to_itk(volume)
    for key, text in fields.items():
        image.SetMetaData(key, text)
    # ITK changes a file name whose extension is in upper case, so the file is written first and renamed.
    # Not mkdtemp: on Windows, a file that is moved out of its directory stays private to the user.
    directory = path.with_name(f".{uuid.uuid4().hex[:8]}")
    directory.mkdir()
    try:
        temporary_path = directory / "".join(split_extension(path))
        write_error = OutputError(f"{path.name} could not be written. Check that there is enough disk space.")
        with open_output_alias(temporary_path) as name:
            try:
                sitk.WriteImage(image, name, useCompression=True, compressionLevel=1)
            except RuntimeError as error:
                raise write_error from error
        try:
            open_with_itk(temporary_path).load()  # Some of ITK's writers ignore a full disk.
        except BoneAtlasError as error:
            raise write_error from error
        for entry in directory.iterdir():
            if entry.exists():  # macOS moves a `._` metadata file together with its data file.
                is_image_file = fold_name(entry.name) == fold_name(temporary_path.name)
                target = path if is_image_file else path.with_name(entry.name)
                move_path(entry, target, target, replace=True)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _open_reader(path: Path, image_io: str = "") -> Iterator[sitk.ImageFileReader]:
    """Yield a reader for `path`, and convert the errors that ITK raises in the block to `InputError`."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io or IMAGE_IO_BY_SUFFIX.get(path.suffix.lower(), ""))
    try:
        with open_input_alias(path) as name:
            reader.SetFileName(name)
            yield reader
    except RuntimeError as error:
        if "Unable to determine ImageIO" in str(error):
            raise InputError(
                f"{path} is not an image in a known format. Give {describe_readable_formats()}."
            ) from error
        check_supported_content(path)  # An unsupported compression fails only when the voxels are read.
        cause = str(error).strip().splitlines()[-1].split("): ")[-1]
        raise create_corrupt_file_error(path, cause) from error
