"""Writing a pseudo-CT as a DICOM CT series, with one image for each slice of its source series."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from boneatlas.core.volume import Volume
from boneatlas.io.dicom.slices import Slice
from boneatlas.io.dicom.source import EQUIPMENT, SourceSeries, write_dataset

SERIES_NUMBER = 9001
SERIES_DESCRIPTION = "Pseudo-CT from MR - research only"
DERIVATION_DESCRIPTION = (
    "Not measured by X-rays. Three tissue classes from the MR, with bone from registered atlas CTs."
)
BONE_WINDOW_HU = (300, 1500)  # The centre and the width.
INHERITED_KEYWORDS = ("FrameOfReferenceUID", "PositionReferenceIndicator", "PatientPosition", "Laterality")


def write_ct_series(pseudo_ct: Volume, source: SourceSeries, directory: Path, kvp: int | None) -> None:
    """Create `directory` and write the series to it.

    `kvp` is the tube voltage in kilovolts that the Hounsfield units correspond to. A PET scanner reads it to
    convert them to attenuation coefficients.
    """
    directory.mkdir()
    series_uid, now = uid.generate_uid(None), datetime.now()
    planes = np.rint(source.resample_to_slices(pseudo_ct)).astype(np.int16)
    for number, (slice_, plane) in enumerate(zip(source.series.slices, planes, strict=True), start=1):
        image = highdicom.SOPClass(
            study_instance_uid=source.first_header.StudyInstanceUID,
            series_instance_uid=series_uid,
            series_number=SERIES_NUMBER,
            sop_instance_uid=uid.generate_uid(None),
            sop_class_uid=uid.CTImageStorage,
            instance_number=number,
            modality="CT",
            transfer_syntax_uid=uid.ExplicitVRLittleEndian,
            series_description=SERIES_DESCRIPTION,
            series_date=now.date(),
            series_time=now.time(),
            specific_character_set=source.select_character_set(),
            **EQUIPMENT,  # type: ignore[arg-type]
        )
        image.copy_patient_and_study_information(source.first_header)
        image.PatientPosition = image.Laterality = image.AcquisitionNumber = None
        image.KVP = kvp
        for keyword in filter(source.first_header.__contains__, INHERITED_KEYWORDS):
            image.add(source.first_header[keyword])
        image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
        image.DerivationDescription = DERIVATION_DESCRIPTION
        image.SourceImageSequence = [_create_image_reference(slice_, source)]
        image.ImagePositionPatient = _format_decimal_strings(slice_.position)
        image.ImageOrientationPatient = _format_decimal_strings(source.orientation)
        image.PixelSpacing = _format_decimal_strings(source.series.grid.spacing[1:].tolist())
        image.SliceThickness = format_number_as_ds(round(source.thickness_mm, 4))
        image.RescaleSlope, image.RescaleIntercept, image.RescaleType = 1, 0, "HU"
        image.WindowCenter, image.WindowWidth = BONE_WINDOW_HU
        image.set_pixel_data(plane, "MONOCHROME2", 16, generate_instance_uid=False)
        write_dataset(image, directory / f"{number:04}.dcm")


def _format_decimal_strings(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(round(float(value), 9)) for value in values]


def _create_image_reference(slice_: Slice, source: SourceSeries) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.headers[slice_.file].SOPClassUID
    reference.ReferencedSOPInstanceUID = slice_.instance_uid
    if slice_.frame_index is not None:
        reference.ReferencedFrameNumber = slice_.frame_index + 1
    return reference
