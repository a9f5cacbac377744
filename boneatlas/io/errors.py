"""The errors that the readers of all image formats have in common."""

from pathlib import Path

from boneatlas.common.errors import CorruptFileError, InputError


def create_corrupt_file_error(path: Path, cause: object) -> CorruptFileError:
    return CorruptFileError(f"{path} is damaged or incomplete ({cause}). Copy or export it again.")


def create_2d_image_error(path: Path) -> InputError:
    return InputError(f"{path} is a 2D image. Give a 3D volume, or the directory of a whole DICOM series.")


def create_non_scalar_error(path: Path) -> InputError:
    return InputError(f"{path} holds colour or complex values. Export a grey-scale magnitude image.")


def create_geometry_error(path: Path) -> InputError:
    return InputError(f"{path} has no usable voxel size or axes in its header. Export it again.")
