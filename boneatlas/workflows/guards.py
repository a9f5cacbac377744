"""Checks that run before a job with a library of atlases starts its work."""

from pathlib import Path

from boneatlas.common.errors import OutputError
from boneatlas.common.files.paths import is_within
from boneatlas.core.grid import Grid
from boneatlas.io.memory import require_memory

# These are measured peaks, rounded down a little. The memory of fusion grows with the MR's voxel count, and
# that of registration with the volume of its field of view.
FUSION_BYTES_PER_VOXEL = 25
REGISTRATION_BYTES_PER_MM3 = 12


def check_output_outside_library(output_directory: Path | str, library_directory: Path | str) -> None:
    """Raise `OutputError` if `output_directory` is `library_directory` or lies inside it."""
    if is_within(Path(output_directory).resolve(), Path(library_directory).resolve()):
        raise OutputError(
            f"{output_directory} lies in the directory of cases {library_directory}, which is never written "
            "to. Choose another output directory."
        )


def require_segmentation_memory(grid: Grid) -> None:
    """Raise `ResourceError` if the machine has too little memory to segment an MR on `grid`."""
    size = " x ".join(map(str, grid.shape[::-1]))
    bytes_per_voxel = max(FUSION_BYTES_PER_VOXEL, REGISTRATION_BYTES_PER_MM3 * grid.voxel_volume_mm3)
    require_memory(int(grid.voxel_count * bytes_per_voxel), f"Segmenting an MR of {size} voxels")
