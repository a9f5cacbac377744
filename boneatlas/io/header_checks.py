"""Checks of an image's header, which run before any voxel is loaded."""

from pathlib import Path

from boneatlas.common.errors import InputError
from boneatlas.io.errors import create_2d_image_error
from boneatlas.io.memory import require_memory
from boneatlas.io.stored_image import StoredImage

MAX_VOXEL_COUNT = 1_000_000_000
MIN_SPACING_MM = 0.01
MAX_SPACING_MM = 100.0
# Every use of an image makes at least one float32 copy of it.
WORKING_BYTES_PER_VOXEL = 4
SCAN_MODALITIES = ("CT", "MR", "PT")


def check_image_size(path: Path, image: StoredImage) -> None:
    """Reject an image that is too large for memory, or whose spacing cannot be in millimetres."""
    grid = image.grid
    size = " x ".join(map(str, grid.shape[::-1]))
    if grid.voxel_count > MAX_VOXEL_COUNT:
        raise InputError(
            f"{path} has {size} voxels, more than the limit of {MAX_VOXEL_COUNT:,}. "
            "Crop it, or resample it to larger voxels."
        )
    if grid.spacing.max() < MIN_SPACING_MM or grid.spacing.min() > MAX_SPACING_MM:
        spacing = " x ".join(f"{length:.3g}" for length in grid.spacing[::-1])
        raise InputError(f"{path} has voxels of {spacing} mm. Correct the units in its header.")
    bytes_per_voxel = image.volume_count * image.bytes_per_voxel + WORKING_BYTES_PER_VOXEL
    require_memory(grid.voxel_count * bytes_per_voxel, f"{path}, with {size} voxels,")


def check_scan(source: Path | str, image: StoredImage, modality: str | None) -> None:
    """Reject an image that is not one 3D scan, or whose header names a modality other than `modality`."""
    if min(image.grid.shape) == 1:
        raise create_2d_image_error(Path(source))
    if image.volume_count > 1:
        raise InputError(f"{source} is a segmentation with overlapping segments. Give an image here.")
    header_modality = image.fields.get("Modality")
    if modality and header_modality in SCAN_MODALITIES and header_modality != modality:
        raise InputError(
            f"{source} has the DICOM modality {header_modality}, not {modality}. "
            "Check that the scans are not swapped."
        )
