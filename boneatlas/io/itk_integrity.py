"""Checks for the truncated and corrupt files that ITK reads without an error, or crashes on.

Each function takes a file of any format, and ignores the formats that it does not apply to. `data_bytes` is
the uncompressed size of the voxels, according to the header.
"""

import os
import re
from pathlib import Path

from isal import isal_zlib

from boneatlas.io.errors import create_corrupt_file_error
from boneatlas.io.signatures import has_gzip_trailer

GIPL_HEADER_BYTES = 256
MAX_TEXT_HEADER_BYTES = 1 << 16
CHUNK_BYTES = 1 << 16
METAIMAGE_SUFFIXES = (".mha", ".mhd")
METAIMAGE_COMPRESSED_FIELD = b"CompressedData = True"
# With these window bits, the decompressor accepts both a zlib and a gzip header.
ZLIB_OR_GZIP_WBITS = 32 + isal_zlib.MAX_WBITS


def check_metaimage_header(path: Path) -> None:
    """Require a MetaImage header's last field. On Windows, ITK crashes on a header that ends before it."""
    if path.suffix.lower() in METAIMAGE_SUFFIXES:
        with path.open("rb") as file:
            if not any(re.match(rb"\s*ElementDataFile\s*[=:]\s*\S", line) for line in file):
                raise create_corrupt_file_error(path, "its header has no ElementDataFile")


def check_file_length(path: Path, data_bytes: int) -> None:
    """Require the length that the header implies. ITK pads a VTK or GIPL file that is too short."""
    file_bytes, expected_bytes = path.stat().st_size, _compute_min_file_length(path, data_bytes)
    if file_bytes < expected_bytes:
        raise create_corrupt_file_error(path, f"it holds {file_bytes:,} of {expected_bytes:,} bytes")


def lacks_nrrd_gzip_trailer(path: Path, data_bytes: int) -> bool:
    """Return whether `path` is an NRRD file with gzip data that does not end with the expected trailer."""
    return _has_nrrd_encoding(path, _read_text_header(path), b"gz") and not has_gzip_trailer(path, data_bytes)


def check_compressed_metaimage(path: Path, data_bytes: int) -> None:
    """Decompress a MetaImage as a test. If that fails in ITK, it returns uninitialized memory."""
    header = _read_text_header(path)
    if METAIMAGE_COMPRESSED_FIELD not in header:
        return
    data_name = os.fsdecode(header.rpartition(b"=")[2].strip())
    data_path, offset = (path, len(header)) if data_name.upper() == "LOCAL" else (path.parent / data_name, 0)
    if not data_path.is_file():
        return
    decompressor, decompressed_bytes = isal_zlib.decompressobj(ZLIB_OR_GZIP_WBITS), 0
    with data_path.open("rb") as file:
        file.seek(offset)
        try:
            while not decompressor.eof and (chunk := file.read(CHUNK_BYTES)):
                decompressed_bytes += len(decompressor.decompress(chunk))
        except isal_zlib.IsalError as error:
            raise create_corrupt_file_error(path, error) from error
    if decompressed_bytes < data_bytes or not decompressor.eof:
        raise create_corrupt_file_error(path, "it ends before its last voxel")


def _compute_min_file_length(path: Path, data_bytes: int) -> int:
    """Return the length of a complete file in bytes, or 0 if the header does not determine it."""
    suffix, header = path.suffix.lower(), _read_text_header(path)
    if suffix == ".gipl":
        return GIPL_HEADER_BYTES + data_bytes
    if suffix == ".mha" and header.rstrip().endswith(b"LOCAL") and b"BinaryData = True" in header:
        if compressed_size := re.search(rb"CompressedDataSize *= *(\d+)", header):
            return len(header) + int(compressed_size[1])
        return len(header) + (0 if METAIMAGE_COMPRESSED_FIELD in header else data_bytes)
    if (suffix == ".vtk" and b"\nBINARY" in header) or _has_nrrd_encoding(path, header, b"raw"):
        return len(header) + data_bytes
    return 0


def _has_nrrd_encoding(path: Path, header: bytes, encoding: bytes) -> bool:
    """Return whether `path` is an NRRD file that contains its own data, in `encoding`."""
    has_attached_data = path.suffix.lower() == ".nrrd" and not re.search(rb"\ndata ?file:", header)
    return has_attached_data and b"\nencoding: " + encoding in header


def _read_text_header(path: Path) -> bytes:
    """Return the header of an NRRD, MetaImage or VTK file, and no bytes for another format."""
    with path.open("rb") as file:
        start = file.read(MAX_TEXT_HEADER_BYTES)
    end_pattern = rb"\n\r?\n" if start.startswith(b"NRRD") else rb"\n(ElementDataFile *=|LOOKUP_TABLE ).*\n?"
    last_line = re.search(end_pattern, start)
    return start[: last_line.end()] if last_line else b""
