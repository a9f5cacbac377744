"""ITK transform files, which Slicer also reads.

ITK stores the direction that is used for resampling: from the fixed image to the moving image.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boneatlas.common.errors import OutputError
from boneatlas.core.arrays import Affine, FloatArray
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.io.itk_paths import open_output_alias

# SimpleITK is slow to import, so it is imported only when a file is written.
if TYPE_CHECKING:
    import SimpleITK as sitk

TRANSFORMS_DIRECTORY = "transforms"
MAX_STEM_LENGTH = 48


def write_bone_transform(output_directory: Path, number: int, name: str, pose: Affine) -> str:
    """Write the transform that moves a bone by `pose`, and return its path relative to `output_directory`.

    The file holds the inverse of `pose`. Its name consists of `number` and the ASCII characters of `name`.
    """
    import SimpleITK as sitk

    stem = re.sub(r"[^A-Za-z0-9]+", "-", f"{number:02d} {name}")[:MAX_STEM_LENGTH].strip("-")
    relative_path = f"{TRANSFORMS_DIRECTORY}/{stem}.tfm"
    path = output_directory / relative_path
    path.parent.mkdir(exist_ok=True)
    inverse = np.linalg.inv(pose)
    _write_transform(sitk.AffineTransform(inverse[:3, :3].ravel().tolist(), inverse[:3, 3].tolist()), path)
    # ITK's text writer ignores a full disk. A complete file ends with the centre of rotation.
    if not path.read_bytes().rstrip().endswith(b"FixedParameters: 0 0 0"):
        raise _create_write_error(path)
    return relative_path


def write_displacement_field(grid: Grid, displacements: FloatArray, path: Path) -> None:
    """Write an ITK displacement field transform.

    Args:
        grid: The grid of the field, in the space of the fixed image.
        displacements: The vector from each point of `grid` to the corresponding point of the moving image,
            in LPS millimetres, with shape `(*grid.shape, 3)`.
        path: An `.h5` file. Every reader takes that as a transform in LPS, whereas readers disagree about
            the signs of a field in NIfTI or NRRD.
    """
    import SimpleITK as sitk

    from boneatlas.core.itk import convert_to_itk

    field = sitk.GetImageFromArray(np.asarray(displacements, np.float64), isVector=True)
    field.CopyInformation(convert_to_itk(Volume(np.zeros(grid.shape, np.uint8), grid)))
    _write_transform(sitk.DisplacementFieldTransform(field), path)


def _write_transform(transform: "sitk.Transform", path: Path) -> None:
    import SimpleITK as sitk

    with open_output_alias(path) as name:
        try:
            sitk.WriteTransform(transform, name)
        except RuntimeError as error:
            raise _create_write_error(path) from error


def _create_write_error(path: Path) -> OutputError:
    return OutputError(f"{path.name} could not be written. Check that the disk has free space.")
