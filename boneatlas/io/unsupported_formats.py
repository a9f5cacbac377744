"""Recognition of intact files that no reader supports, so that they are not reported as damaged."""

import re
from pathlib import Path

from boneatlas.common.errors import InputError
from boneatlas.io.file_names import split_extension
from boneatlas.io.formats import describe_readable_formats, find_image_format

HEADER_BYTES = 1 << 16
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HDF5_IMAGE_GROUPS = (b"ITKImage", b"minc-2.0")
# The offset of the file's length in the superblock, for each version of the superblock.
HDF5_LENGTH_OFFSETS = {0: 40, 1: 44, 2: 28, 3: 28}
# Each pattern is matched at the start of the file.
DESCRIPTION_BY_PATTERN = {
    rb"CDF[\x01\x02]": "a MINC 1 or other NetCDF file",
    rb"MATRIX7": "an ECAT file",
    rb"ENVI\s": "an ENVI header",
    rb"#\?(RADIANCE|RGBE)": "a Radiance picture",
    rb"PK\x03\x04": "a ZIP archive",
    rb"BZh[1-9]1AY": "a bzip2 archive",
    rb"\s*<(\?xml|VTKFile|!DOCTYPE|html)": "an XML or HTML document",
    rb"version https://git-lfs": "a Git LFS pointer to a file that was not downloaded",
    rb"# vtk DataFile(.*\n){3,5}?DATASET (POLYDATA|\w+_GRID)": "a VTK mesh",
    rb"NRRD(.+\n)+?encoding: *(bz|zstd)": "an NRRD file whose compression is not gzip",
}
# The signatures of the readable formats, and the extensions with which each is read.
EXTENSIONS_BY_PATTERN = {
    rb"NRRD000": (".nrrd", ".nhdr", ".seg.nrrd", ".seg.nhdr"),
    rb"ObjectType *= *Image": (".mha", ".mhd"),
    rb"(?s).{344}n\+1\0": (".nii", ".nii.gz", ".hdr", ".hdr.gz"),
    rb"(?s).{128}DICM": (".dcm",),
}


def check_supported_content(path: Path) -> None:
    """Raise if the content of a file that its reader has rejected shows that it has another format."""
    image_format, extension = find_image_format(path), split_extension(path)[1]
    if not image_format or extension in image_format.data_extensions:
        return
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    descriptions = [text for pattern, text in DESCRIPTION_BY_PATTERN.items() if re.match(pattern, header)]
    if _is_other_hdf5(header, path.stat().st_size):
        descriptions.append("an HDF5 file that holds neither an ITK image nor a MINC 2 image")
    if descriptions:
        raise InputError(
            f"{path} is {descriptions[0]}, which is not supported. Give {describe_readable_formats()}."
        )
    for pattern, extensions in EXTENSIONS_BY_PATTERN.items():
        if re.match(pattern, header) and extension not in extensions:
            raise InputError(
                f"{path} has the extension {extension}, but the content of a {extensions[0]} file. Rename it."
            )


def _is_other_hdf5(header: bytes, file_bytes: int) -> bool:
    """Return whether the file is a complete HDF5 file without the top-level group of an image."""
    if not header.startswith(HDF5_SIGNATURE) or any(group in header for group in HDF5_IMAGE_GROUPS):
        return False
    offset = HDF5_LENGTH_OFFSETS.get(int.from_bytes(header[8:9]))
    return offset is not None and 0 < int.from_bytes(header[offset : offset + 8], "little") <= file_bytes
