"""Writing of attenuation maps as Interfile, for the reconstruction packages STIR and CASToR.

An Interfile header has no direction cosines, and each package has its own convention for the axes.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import Volume


class InterfileExtensions(NamedTuple):
    header: str
    data: str


EXTENSIONS = {"stir": InterfileExtensions(".hv", ".v"), "castor": InterfileExtensions(".hdr", ".img")}
# For each patient position, the axes of a canonical array that are reversed in STIR. Its own axes point out
# of the bore, downwards and to the right.
STIR_REVERSED_AXES = {"HFS": (0,), "HFP": (0, 1, 2), "FFS": (2,), "FFP": (1,)}
# The same for CASToR, whose z axis points into the bore.
CASTOR_REVERSED_AXES = {"HFS": (), "HFP": (1, 2), "FFS": (0, 2), "FFP": (0, 1)}
# Interfile has no quoting. These would start a comment, a key, a list or a variable, or continue the line.
RESERVED_CHARACTERS = set(";:={}$\\")


def check_header_name(path: Path, package: str) -> None:
    """Raise `InputError` unless `path` has the header extension of `package` and a name that it can parse."""
    extension = EXTENSIONS[package].header
    if path.suffix != extension:
        raise InputError(f"{path.name} cannot be a {package} header. End the name in {extension}.")
    if RESERVED_CHARACTERS & set(path.stem) or not path.stem.isprintable() or path.stem != path.stem.strip():
        raise InputError(
            f"The name {path.name!r} is not valid in an Interfile header. Use letters, digits, - and _."
        )


def create_axis_aligned_grid(grid: Grid) -> Grid:
    """Return `grid` if it is axial, with or without flipped axes, or else an axial grid that covers it."""
    directions = (grid.index_to_world[:3, :3] / grid.spacing)[::-1]
    if np.allclose(np.abs(directions), np.eye(3), atol=1e-3):
        return grid
    spacing, extent_mm = grid.upright().spacing, np.ptp(grid.corners, axis=0)[::-1]
    aligned_grid = Grid.axial(tuple(np.ceil(extent_mm / spacing - 0.01).astype(int) + 1), spacing)
    return aligned_grid.moved(create_affine_matrix(np.eye(3), grid.centre - aligned_grid.centre))


def write_stir(mu_map: Volume, path: Path, position: str, comment: str) -> None:
    """Write `mu_map`, whose grid is axial, in the scanner's axes for the patient position `position`."""
    canonical = reorient_to_canonical(mu_map)
    array = np.flip(canonical.array, STIR_REVERSED_AXES[position])
    # Without offsets, STIR puts the voxel `size // 2` on the scanner's axis, as its projectors require.
    keys = {
        "!imaging modality": "PET",
        "!version of keys": "STIR6.0",
        "name of data file": _write_data_file(array, path, "stir"),
        "!GENERAL DATA": "",
        "patient orientation": "head_in" if position.startswith("HF") else "feet_in",
        "patient rotation": "supine" if position.endswith("S") else "prone",
        "!GENERAL IMAGE DATA": "",
        "!type of data": "PET",
        "imagedata byte order": "LITTLEENDIAN",
        "!PET STUDY (General)": "",
        "!PET data type": "Image",
        "process status": "Reconstructed",
        "!number format": "float",
        "!number of bytes per pixel": 4,
        **_create_geometry_keys(canonical.grid),
        **{f"matrix axis label [{number}]": axis for number, axis in enumerate("xyz", start=1)},
        "number of time frames": 1,
    }
    _write_header(path, comment, keys)


def write_castor(mu_map: Volume, path: Path, position: str, comment: str) -> None:
    """Write `mu_map`, whose grid is axial, centred and in the scanner's axes for the position `position`."""
    canonical, reversed_axes = reorient_to_canonical(mu_map), CASTOR_REVERSED_AXES[position]
    keys = {
        "!imaging modality": "PET",
        "!version of keys": "CASToRv3.1",
        "CASToR version": "3.1",
        "!GENERAL DATA": "",
        "!data offset in bytes": 0,
        "!name of data file": _write_data_file(np.flip(canonical.array, reversed_axes), path, "castor"),
        "!GENERAL IMAGE DATA": "",
        "!type of data": "Static",
        "!total number of images": canonical.grid.shape[0],
        "imagedata byte order": "LITTLEENDIAN",
        "!STATIC STUDY (General)": "",
        **_create_geometry_keys(canonical.grid),
        "!number format": "short float",
        "!number of bytes per pixel": 4,
        **{f"first pixel offset (mm) [{number}]": 0 for number in (1, 2, 3)},
        "data rescale offset": 0,
        "data rescale slope": 1,
    }
    axis_directions = [("superior", "inferior"), ("posterior", "anterior"), ("left", "right")]
    directions = ", ".join(axis_directions[axis][axis in reversed_axes] for axis in (2, 1, 0))
    _write_header(path, f"{comment}. x, y and z run to the patient's {directions}", keys)


def _create_geometry_keys(grid: Grid) -> dict[str, object]:
    keys: dict[str, object] = {"number of dimensions": 3}
    for number, (size, spacing) in enumerate(zip(grid.shape[::-1], grid.spacing[::-1], strict=True), start=1):
        keys |= {f"!matrix size [{number}]": size, f"scaling factor (mm/pixel) [{number}]": f"{spacing:.7g}"}
    return keys


def _write_data_file(array: Voxels, header_path: Path, package: str) -> str:
    """Write `array` next to `header_path` as little-endian float32, and return the file's name."""
    path = header_path.with_suffix(EXTENSIONS[package].data)
    with path.open("wb") as file:
        file.write(np.ascontiguousarray(array, "<f4").data)
    return path.name


def _write_header(path: Path, comment: str, keys: dict[str, object]) -> None:
    lines = ["!INTERFILE :=", f"; {comment}", *(f"{key} := {value}".rstrip() for key, value in keys.items())]
    path.write_text("\n".join([*lines, "!END OF INTERFILE :=", ""]), encoding="utf-8", newline="\n")
