"""The registry of image file formats.

To add a format, write a module with a `Reader` and optionally a `Writer`, and add one entry to
`IMAGE_FORMATS`. Images, label maps, case directories and error messages all use this registry.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from boneatlas.core.volume import Volume
from boneatlas.io.file_names import split_extension
from boneatlas.io.stored_image import StoredImage

type Reader = Callable[[Path], StoredImage]
"""Reads the header of an existing, non-empty file. `io/errors.py` has the errors that it may need."""

type Writer = Callable[[Volume, Path, Mapping[str, str]], None]
"""Writes a volume with its whole grid, including shear, and those header fields that the format supports."""


@dataclass(frozen=True)
class ImageFormat:
    """A file format. Its functions are named as `module:function`, and are imported on first use.

    Attributes:
        name: The name that messages use.
        extensions: The lower-case extensions. Messages suggest the first. Each is one suffix, optionally
            followed by `.gz`.
        reader: The entry point of the `Reader`.
        writer: The entry point of the `Writer`, or None if the format is read-only.
        header_extensions: Those `extensions` whose voxels are in a separate data file.
        data_extensions: The extensions of data files that the reader accepts in place of their header.
    """

    name: str
    extensions: tuple[str, ...]
    reader: str
    writer: str | None = None
    _: KW_ONLY
    header_extensions: tuple[str, ...] = ()
    data_extensions: tuple[str, ...] = ()


_NIFTI_READER, _NIFTI_WRITER = "boneatlas.io.nifti:open_nifti", "boneatlas.io.nifti:write_nifti"
_ITK_READER, _ITK_WRITER = "boneatlas.io.itk:open_with_itk", "boneatlas.io.itk:write_with_itk"

# DICOM has no entry: it is recognized by its content, and a series is a directory.
IMAGE_FORMATS = [
    ImageFormat("NIfTI", (".nii.gz", ".nii"), _NIFTI_READER, _NIFTI_WRITER),
    ImageFormat(
        "NIfTI",
        (".hdr", ".hdr.gz"),
        _NIFTI_READER,
        header_extensions=(".hdr", ".hdr.gz"),
        data_extensions=(".img", ".img.gz"),
    ),
    ImageFormat("NRRD", (".nrrd", ".nhdr"), _ITK_READER, _ITK_WRITER, header_extensions=(".nhdr",)),
    ImageFormat(
        "Slicer segmentation",
        (".seg.nrrd", ".seg.nhdr"),
        _ITK_READER,
        _ITK_WRITER,
        header_extensions=(".seg.nhdr",),
    ),
    ImageFormat("MetaImage", (".mha", ".mhd"), _ITK_READER, _ITK_WRITER, header_extensions=(".mhd",)),
    ImageFormat("MINC 2", (".mnc", ".mnc2"), "boneatlas.io.itk:open_minc"),
    ImageFormat("GIPL", (".gipl",), _ITK_READER),
    ImageFormat("VTK", (".vtk",), _ITK_READER),
    ImageFormat("HDF5", (".h5", ".hdf5"), _ITK_READER),
]


def find_image_format(path: Path) -> ImageFormat | None:
    """Return the format that the extension of `path` names, in any letter case."""
    extension = split_extension(path)[1]
    matches = (entry for entry in IMAGE_FORMATS if extension in entry.extensions + entry.data_extensions)
    return next(matches, None)


def list_image_extensions() -> list[str]:
    """Return the extension of every file that stands for an image, which a separate data file does not."""
    return [extension for entry in IMAGE_FORMATS for extension in entry.extensions]


def list_header_extensions() -> list[str]:
    """Return the extension of every header whose voxels are in a separate data file."""
    return [extension for entry in IMAGE_FORMATS for extension in entry.header_extensions]


def describe_readable_formats() -> str:
    """Return the names of the readable formats, for a message."""
    return ", ".join(dict.fromkeys(entry.name for entry in IMAGE_FORMATS)) + " or a DICOM directory"


def describe_writable_extensions() -> str:
    """Return one extension for each writable format, for a message."""
    *others, last = (entry.extensions[0] for entry in IMAGE_FORMATS if entry.writer)
    return f"{', '.join(others)} or {last}"
