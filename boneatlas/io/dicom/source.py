"""The source series of a DICOM result, from which the result inherits its patient, study and geometry."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.charset import python_encoding
from pydicom.valuerep import DA, DT, TM

from boneatlas import __version__
from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.io.dicom.series import Series, find_series

EQUIPMENT = {
    "manufacturer": "Bone Atlas",
    "manufacturer_model_name": "boneatlas",
    "software_versions": __version__,
}
UTF_8_CHARACTER_SET = "ISO_IR 192"
LATIN_1_CHARACTER_SET = "ISO_IR 100"
SINGLE_BYTE_CHARACTER_SETS = tuple(
    f"ISO_IR {number}" for number in (100, 101, 109, 110, 126, 127, 138, 144, 148)
)
# The parser of each value representation, and the separators of ACR-NEMA's format that it does not accept.
PARSER_AND_SEPARATOR_BY_VR = {
    "DA": (DA, "."),
    "TM": (TM, ":"),
    "DT": (DT, ""),
    "DS": (float, ""),
    "IS": (int, ""),
}
REQUIRED_KEYWORDS = (
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "SOPClassUID",
    "FrameOfReferenceUID",
)
# The standard requires these attributes but allows them to be empty (type 2). Anonymizers often delete them.
TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "PositionReferenceIndicator", "SliceThickness"),
)


@dataclass(frozen=True)
class SourceSeries:
    """A series, and the header of each of its files without the pixels. Their text is decoded."""

    series: Series
    headers: dict[Path, pydicom.FileDataset]

    @property
    def first_header(self) -> pydicom.Dataset:
        return self.headers[self.series.files[0]]

    @property
    def orientation(self) -> list[float]:
        """The six direction cosines of a row and of a column, as in Image Orientation (Patient)."""
        grid = self.series.grid
        return (grid.index_to_world[:3, :3] / grid.spacing).T[[2, 1]].ravel().tolist()

    @property
    def thickness_mm(self) -> float:
        """The distance between the planes of the grid, along their normal."""
        grid = self.series.grid
        return grid.voxel_volume_mm3 / float(grid.spacing[1:].prod())

    def select_character_set(self, added_text: str = "") -> str:
        """Return the source's single-byte character set if it can encode `added_text`, and otherwise UTF-8.

        Text that fills its element in a single-byte character set exceeds the element's length in UTF-8.
        """
        character_set = self.first_header.get("SpecificCharacterSet") or LATIN_1_CHARACTER_SET
        character_set = str(character_set).replace("ISO 2022 IR", "ISO_IR")
        if character_set in SINGLE_BYTE_CHARACTER_SETS:
            with suppress(UnicodeEncodeError):
                added_text.encode(python_encoding[character_set])
                return character_set
        return UTF_8_CHARACTER_SET

    def resample_to_slices(self, volume: Volume) -> Voxels:
        """Return `volume` resampled to one plane for each slice of the series."""
        grid = self.series.grid
        if self.series.is_evenly_spaced:
            return resample(volume, grid).array
        slice_matrices = [
            create_affine_matrix(grid.index_to_world[:3, :3], np.array(slice_.position))
            for slice_ in self.series.slices
        ]
        planes = [
            resample(volume, Grid((1, *grid.shape[1:]), matrix), fill=None).array for matrix in slice_matrices
        ]
        return np.concatenate(planes)


def read_source_series(path: Path | str, result_grid: Grid, result_name: object) -> SourceSeries:
    """Read the headers of the series at `path`, and reject a series whose grid is not `result_grid`."""
    series, *other_stations = find_series(path)
    if other_stations:
        raise InputError(
            f"{path} is stitched from {len(other_stations) + 1} stations, and a DICOM result must lie on the "
            "slices of one series. Segment and give the series that the scanner composed from them."
        )
    if not series.grid.upright().matches(result_grid.upright()):
        raise InputError(
            f"The results in {result_name} were not made from {path}: their grids differ. "
            "Give the series that was segmented."
        )
    headers = {file: pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in series.files}
    for file, header in headers.items():
        if missing := [keyword for keyword in REQUIRED_KEYWORDS if not header.get(keyword)]:
            raise InputError(
                f"{file} has no {missing[0]}, so a result cannot refer to it. Export it with its UIDs."
            )
        header.decode()
        header.walk(_clear_invalid_value)
        header.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        for keyword in TYPE_2_KEYWORDS:
            header.setdefault(keyword, None)
        if header.PatientSex not in ("M", "F", "O"):
            header.PatientSex = None
    return SourceSeries(series, headers)


def write_dataset(dataset: pydicom.Dataset, path: Path) -> None:
    """Write a DICOM file by way of memory, because pydicom drops the error number of a full disk."""
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    path.write_bytes(buffer.getbuffer())


def _clear_invalid_value(_dataset: pydicom.Dataset, element: pydicom.DataElement) -> None:
    """Empty a date, time or number that cannot be parsed, such as an anonymizer's birth date of zeros."""
    if element.VR in PARSER_AND_SEPARATOR_BY_VR and element.VM == 1:
        parse, separator = PARSER_AND_SEPARATOR_BY_VR[element.VR]
        text = str(element.value).replace(separator, "")
        try:
            parse(text)
        except ValueError:
            element.value = None
        else:
            if text != str(element.value):
                element.value = text
