"""Arrays bound to their grids."""

from dataclasses import dataclass, field, replace
from typing import Self

from boneatlas.core.arrays import Voxels
from boneatlas.core.grid import Box, Grid


@dataclass(frozen=True)
class VolumeMetadata:
    """Acquisition parameters from a DICOM header. Each is None if it is unknown.

    Attributes:
        kvp: The tube voltage of a CT, in kilovolts.
        patient_position: The DICOM patient position, such as `HFS`.
        frame_of_reference_uid: The DICOM identifier of the coordinate system.
    """

    kvp: float | None = None
    patient_position: str | None = None
    frame_of_reference_uid: str | None = None


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array and its grid.

    Attributes:
        array: The voxel values.
        grid: The position of each voxel.
        metadata: The acquisition parameters. Cropping and resampling keep them, and `write_volume` stores
            the tube voltage and the patient position.
    """

    array: Voxels
    grid: Grid
    metadata: VolumeMetadata = field(default=VolumeMetadata(), kw_only=True)

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise ValueError(f"An array of shape {self.array.shape} cannot lie on a {self.grid.shape} grid.")

    def with_array(self, array: Voxels) -> Self:
        """Return a volume with the same grid and the voxel values `array`."""
        return replace(self, array=array)

    def cropped(self, box: Box) -> Self:
        """Return a view of the voxels in `box`, which has one slice for each array axis."""
        return replace(self, array=self.array[box], grid=self.grid.cropped(box))


@dataclass(frozen=True, eq=False)
class LabelMap(Volume):
    """A volume of unsigned integer labels, in which 0 is the background.

    Attributes:
        names: The name of each non-zero label value.
    """

    names: dict[int, str] = field(default_factory=dict)
