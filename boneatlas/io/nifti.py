"""NIfTI-1 and NIfTI-2 files.

ITK is not used for them, because it rejects sheared axes and pads a truncated file with zeros.
"""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Extension
from nibabel.spatialimages import HeaderDataError

from boneatlas.common.errors import InputError
from boneatlas.common.files.nifti_shear import COMMENT_EXTENSION_CODE, ShearedLayout
from boneatlas.common.files.paths import sort_paths
from boneatlas.core.affine import RAS_TO_LPS
from boneatlas.core.arrays import Affine
from boneatlas.core.extents import get_padding_value
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.io.errors import (
    create_2d_image_error,
    create_corrupt_file_error,
    create_geometry_error,
    create_non_scalar_error,
)
from boneatlas.io.file_names import split_extension
from boneatlas.io.signatures import has_gzip_trailer
from boneatlas.io.stored_image import StoredImage, VolumeStack

# Reorders the columns of an affine matrix between NIfTI's axis order (i, j, k) and the array's (k, j, i).
REVERSED_AXES = [2, 1, 0, 3]
# The spatial unit is in the lowest three bits of `xyzt_units`: 1 is the metre, and 3 the micrometre.
MM_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
XFORM_SCANNER_ANAT = 1
GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 1 << 22
# The qform is a float32 quaternion, so it differs slightly from an sform that means the same.
TRANSFORM_TOLERANCE_VOXELS = 0.5


def open_nifti(path: Path) -> StoredImage:
    """Read the header of a single NIfTI file, or of the header and data pair that `path` belongs to."""
    is_pair = not split_extension(path)[1].startswith(".nii")
    header_file, data_file = (
        (_find_pair_file(path, ".hdr"), _find_pair_file(path, ".img")) if is_pair else (path, path)
    )
    header = _read_header(header_file)
    try:
        dimensions, dtype = header.get_data_shape(), header.get_data_dtype()
        scale = header.get_slope_inter()
    except (HeaderDataError, KeyError) as error:
        raise create_corrupt_file_error(path, f"bad header: {error}") from error
    if len(dimensions) < 3:
        raise create_2d_image_error(path)
    if min(dimensions) < 1:
        raise create_corrupt_file_error(path, "its header gives it no voxels")
    if dtype.kind not in "iuf":
        raise create_non_scalar_error(path)
    try:
        grids = {
            name: Grid(dimensions[2::-1], matrix[:, REVERSED_AXES])
            for name, matrix in _get_voxel_to_lps_candidates(header).items()
        }
    except (HeaderDataError, ValueError) as error:
        raise create_geometry_error(path) from error
    grid, *other_grids = grids.values()
    is_ambiguous = any(
        np.abs(grid.to_index(other.corners) - grid.to_index(grid.corners)).max() > TRANSFORM_TOLERANCE_VOXELS
        for other in other_grids
    )
    shape = (math.prod(dimensions[3:]), *grid.shape)
    offset = max(header.get_data_offset(), 0 if is_pair else header.single_vox_offset)
    load = partial(_read_voxels, data_file, offset, shape, dtype, scale)
    check_not_truncated = partial(_check_not_truncated, data_file, offset + math.prod(shape) * dtype.itemsize)
    fields = {"description": header["descrip"].item().decode(errors="replace")}
    is_quantized = dtype.kind != "f" and scale[0] is not None and scale != (1, 0)
    image = StoredImage(
        grid,
        shape[0],
        dtype.itemsize,
        load,
        fields,
        check_not_truncated,
        quantization_step=abs(scale[0]) if is_quantized else 0.0,
        conflicting_grids=grids if is_ambiguous else {},
    )
    has_extensions = not is_pair and offset > header.single_vox_offset
    return _restore_shear(path, image) if has_extensions else image


def write_nifti(volume: Volume, path: Path, fields: Mapping[str, str]) -> None:
    """Write a NIfTI-1 file with the field `description`. Equal volumes give files with equal bytes.

    A sheared grid is stored in a `ShearedLayout`, so that every program finds the voxels at their positions.
    """
    array = np.ascontiguousarray(volume.array, dtype=volume.array.dtype.newbyteorder("="))
    affine = (RAS_TO_LPS @ volume.grid.index_to_world)[:, REVERSED_AXES]
    header = nibabel.Nifti1Header()
    if layout := ShearedLayout.from_grid(array.shape, affine):
        array, affine = layout.shift_rows(array, get_padding_value(array)), layout.stored_affine
        header.extensions.append(Nifti1Extension(COMMENT_EXTENSION_CODE, layout.encode_extension()))
    header.set_data_shape(array.shape[::-1])
    header.set_data_dtype(array.dtype)
    # A shear of less than half a voxel remains. ITK rejects a file with such an sform unless it has a qform.
    header.set_qform(affine, code=XFORM_SCANNER_ANAT)
    header.set_sform(affine, code=XFORM_SCANNER_ANAT)
    header.set_xyzt_units("mm")
    header["descrip"] = fields.get("description", "")
    is_compressed = path.suffix.lower() == ".gz"
    with (
        path.open("wb") as raw_file,
        igzip.IGzipFile("", "wb", compresslevel=1, fileobj=raw_file, mtime=0)
        if is_compressed
        else raw_file as file,
    ):
        header.write_to(file)
        voxels = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(voxels), CHUNK_BYTES):
            file.write(voxels[start : start + CHUNK_BYTES])


def _restore_shear(path: Path, image: StoredImage) -> StoredImage:
    """Return `image` on the sheared grid that its header extension records, if it has such an extension."""
    sform = (RAS_TO_LPS @ image.grid.index_to_world)[:, REVERSED_AXES]
    with _open_decompressed(path) as file:
        layout = ShearedLayout.read_extension(file, image.grid.shape, sform)
    if not layout:
        return image
    return replace(
        image,
        grid=Grid(tuple(layout.shape), (RAS_TO_LPS @ layout.affine)[:, REVERSED_AXES]),
        bytes_per_voxel=3 * image.bytes_per_voxel,
        load=lambda: np.stack([layout.restore_rows(array) for array in image.load()]),
    )


def _find_pair_file(path: Path, extension: str) -> Path:
    """Return the file with the stem of `path` and `extension`, in any letter case and compressed or not."""
    stem = split_extension(path)[0]
    for entry in (path, *sort_paths(path.parent.iterdir())):
        if split_extension(entry) in ((stem, extension), (stem, f"{extension}.gz")):
            return entry
    raise InputError(f"{path} needs {stem}{extension} beside it. Copy both files.")


@contextmanager
def _open_decompressed(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw_file:
        try:
            yield igzip.IGzipFile(fileobj=raw_file) if raw_file.peek().startswith(GZIP_MAGIC) else raw_file
        except (EOFError, igzip.BadGzipFile, isal_zlib.IsalError) as error:
            raise create_corrupt_file_error(path, error) from error


def _read_header(path: Path) -> nibabel.Nifti1Header:
    with _open_decompressed(path) as file:
        header_bytes = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        size = header_class.sizeof_hdr
        if len(header_bytes) >= size and header_bytes[:4] in (
            size.to_bytes(4, "little"),
            size.to_bytes(4, "big"),
        ):
            header = header_class(header_bytes[:size], check=False)
            if not header["magic"].item().startswith(b"n"):
                raise InputError(
                    f"{path} is an Analyze 7.5 file, which does not store the left-right orientation. "
                    "Export the scan as NIfTI or NRRD."
                )
            return header
    raise create_corrupt_file_error(path, "it has no NIfTI header")


def _get_voxel_to_lps_candidates(header: nibabel.Nifti1Header) -> dict[str, Affine]:
    """Return the transform of `header` by name, or both if ITK selects the qform and nibabel the sform."""
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    if header["sform_code"] > 0 and (header["qform_code"] <= 0 or _is_sform_preferred(header)):
        matrices = {"sform": RAS_TO_LPS @ header.get_sform()}
    elif header["qform_code"] > 0:
        matrices = {"qform": RAS_TO_LPS @ header.get_qform()}
        if header["sform_code"] > 0 and _is_invertible(header.get_sform()):
            matrices["sform"] = RAS_TO_LPS @ header.get_sform()
    else:
        matrices = {"pixdim": np.diag([*header["pixdim"][1:4], 1.0])}
    for matrix in matrices.values():
        matrix[:3] *= MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    return matrices


def _is_invertible(matrix: Affine) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.det(matrix[:3, :3]))


def _is_sform_preferred(header: nibabel.Nifti1Header) -> bool:
    """Return whether the sform of a header that has both transforms is certainly the intended one."""
    sform = header.get_sform()
    if not _is_invertible(sform):
        return False
    axes = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
    if np.allclose(axes.T @ axes, np.eye(3), rtol=0, atol=1e-4):
        return bool(header["sform_code"] == XFORM_SCANNER_ANAT)
    # A qform that accompanies a sheared sform is usually only its nearest approximation without shear.
    qform = header.get_qform()
    has_same_origin = np.allclose(sform[:, 3], qform[:, 3], rtol=1e-5, atol=1e-3)
    return has_same_origin and bool((np.sum(axes * qform[:3, :3], axis=0) > 0).all())


def _check_not_truncated(path: Path, expected_bytes: int) -> None:
    if has_gzip_trailer(path, expected_bytes):
        return
    with _open_decompressed(path) as file:
        length = file.seek(0, io.SEEK_END)
    if length < expected_bytes:
        raise create_corrupt_file_error(path, f"it holds {length:,} of {expected_bytes:,} bytes")


def _read_voxels(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, scale: tuple[float | None, float | None]
) -> VolumeStack:
    """Read the voxels at byte `offset`, and apply `scale`, which is the header's slope and intercept."""
    array = np.empty(shape, dtype)
    with _open_decompressed(path) as file:
        file.seek(offset)
        if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
            raise create_corrupt_file_error(path, "it ends before its last voxel")
        file.read()  # The gzip checksum is tested at the end of the stream.
    slope, intercept = scale
    if slope is None or (slope, intercept) == (1, 0):
        return array
    scaled = array.astype(np.result_type(dtype, np.float32))
    scaled *= slope
    scaled += intercept
    return scaled
