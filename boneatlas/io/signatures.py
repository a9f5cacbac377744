"""Tests of the first or last bytes of a file, which need no format library."""

from pathlib import Path

DICOM_PREAMBLE_BYTES = 128
DICOM_PREFIX = b"DICM"
INTERFILE_SIGNATURE_BYTES = 80


def is_dicom(path: Path) -> bool:
    """Return whether the file starts like a DICOM file, with or without a preamble."""
    start = _read_start(path, 4)
    # Old files lack the preamble and begin with an element of group 2 or 8.
    return (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:] == b"\x00") or has_dicom_prefix(path)


def has_dicom_prefix(path: Path) -> bool:
    """Return whether the file has the preamble and the prefix of DICOM part 10."""
    return _read_start(path, DICOM_PREAMBLE_BYTES + len(DICOM_PREFIX))[DICOM_PREAMBLE_BYTES:] == DICOM_PREFIX


def is_interfile(path: Path) -> bool:
    """Return whether the file is an Interfile header, whose extension may be that of a NIfTI pair."""
    is_header = path.suffix.lower() in (".hv", ".hdr")
    return is_header and b"INTERFILE" in _read_start(path, INTERFILE_SIGNATURE_BYTES)


def has_gzip_trailer(path: Path, uncompressed_bytes: int) -> bool:
    """Return whether the file ends like a complete gzip stream of `uncompressed_bytes`.

    The trailer holds the uncompressed length modulo 2**32, so this test needs no decompression.
    """
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read() == (uncompressed_bytes % 2**32).to_bytes(4, "little")


def _read_start(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)
