"""Reading the geometry, the acquisition parameters and the pixels of the slices in a DICOM file."""

import math
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.errors import BytesLengthException

from boneatlas.common.errors import InputError
from boneatlas.core.arrays import FloatArray
from boneatlas.core.volume import VolumeMetadata
from boneatlas.io.dicom.padding import PaddingRange, get_padding_range, replace_padding
from boneatlas.io.dicom.pixels import decode_stored_pixels
from boneatlas.io.errors import create_corrupt_file_error
from boneatlas.io.signatures import has_dicom_prefix, is_dicom

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SCAN_SOP_CLASSES = (uid.CTImageStorage, uid.MRImageStorage, uid.PositronEmissionTomographyImageStorage)
IGNORED_MODALITIES = ("SEG", "RTDOSE")
# The type and the description of further attributes in which the volumes of one series may differ.
CONTRAST_FORMATS: dict[str, tuple[Any, str]] = {
    "EchoNumbers": (int, "echo {}"),
    "InversionTime": (float, "TI {:g} ms"),
    "DiffusionBValue": (float, "b {:g}"),
    "ComplexImageComponent": (str, "{}"),
    "ConvolutionKernel": (str, "kernel {}"),
}
UNDEFINED_LENGTH = 0xFFFFFFFF
# The functional group sequences and the pixel data have tags from this group upwards.
FUNCTIONAL_GROUPS_TAG_GROUP = 0x5200
PARSING_ERRORS = (BytesLengthException, EOFError, OSError, RuntimeError, TypeError, ValueError, struct.error)


@dataclass(frozen=True)
class Slice:
    """One single-frame image, or one frame of a multi-frame file.

    Attributes:
        file: The absolute path of the file.
        frame_index: The index of the frame from 0, or None in a single-frame file.
        instance_uid: The SOP Instance UID.
        number: The Instance Number, or in a multi-frame file the number of the frame from 1.
        series_uid: The Series Instance UID.
        series_number: The Series Number.
        description: The Series Description.
        modality: The DICOM modality, such as `MR`.
        frame_of_reference_uid: The Frame of Reference UID, or None.
        contrast: The image type, echo, time point and other parameters that distinguish volumes in a series.
        acquisition: The Acquisition Number and the Stack ID, which distinguish phases and stations.
        shape: The numbers of rows and columns.
        position: The centre of the first pixel, in LPS millimetres.
        pixel_steps: The offset to the next column and then that to the next row, as six LPS coordinates.
        slope: The Rescale Slope.
        intercept: The Rescale Intercept.
        padding_range: The rescaled values that mark pixels outside the scan, or None.
    """

    file: Path
    frame_index: int | None
    instance_uid: str
    number: int
    series_uid: str
    series_number: int
    description: str
    modality: str
    frame_of_reference_uid: str | None
    contrast: tuple[str, ...]
    acquisition: tuple[int, str]
    shape: tuple[int, int]
    position: tuple[float, ...]
    pixel_steps: tuple[float, ...]
    slope: float
    intercept: float
    padding_range: PaddingRange | None


def read_slices(file: Path) -> tuple[Slice, ...]:
    """Return the slices in `file`. A file that is not part of a scan, such as a report, has none."""
    status = file.stat()
    return _read_slices_cached(file.absolute(), status.st_mtime_ns, status.st_size)


def read_metadata(file: Path) -> VolumeMetadata:
    """Return the acquisition parameters in the header of `file`. A malformed value counts as unknown."""
    with warnings.catch_warnings(action="ignore"):
        header: pydicom.Dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if frame_groups := header.get("PerFrameFunctionalGroupsSequence"):
            header = _flatten_functional_groups(header, frame_groups[0])
        kvp = _get_single_value(header, "KVP", float)
        return VolumeMetadata(
            kvp=kvp if kvp and 0 < kvp < math.inf else None,
            patient_position=_get_single_value(header, "PatientPosition", str),
            frame_of_reference_uid=_get_single_value(header, "FrameOfReferenceUID", str),
        )


def read_pixels(slice_: Slice) -> FloatArray:
    """Return the pixels of `slice_`, rescaled and with air in place of padding."""
    try:
        return replace_padding(_decode_pixels(slice_), slice_.padding_range, slice_.modality)
    except PARSING_ERRORS as error:
        raise InputError(
            f"{slice_.file} has pixels that cannot be decoded ({str(error).splitlines()[0]}). "
            "Export the series again, uncompressed."
        ) from error


def _get_single_value[Value: (float, int, str)](
    header: pydicom.Dataset, keyword: str, value_type: type[Value]
) -> Value | None:
    """Return the value of an element, or None if it is missing, empty, multi-valued or of another type."""
    with suppress(*PARSING_ERRORS):
        value = header.get(keyword)
        if value and isinstance(value, value_type):
            return value_type(value)
    return None


def _decode_pixels(slice_: Slice) -> FloatArray:
    stored_pixels = decode_stored_pixels(slice_.file, slice_.frame_index)
    return stored_pixels * np.float32(slice_.slope) + np.float32(slice_.intercept)


@lru_cache(maxsize=50_000)
def _read_slices_cached(file: Path, _modified_ns: int, file_bytes: int) -> tuple[Slice, ...]:
    """Parse `file`. Its modification time and size are in the cache key, so a changed file is read again."""
    has_dicom_suffix = file.suffix.lower() in DICOM_SUFFIXES
    if not is_dicom(file):
        if has_dicom_suffix:
            raise create_corrupt_file_error(file, "it has no DICOM header")
        return ()
    try:
        with warnings.catch_warnings(action="ignore"):
            return _parse_slices(file, file_bytes)
    except PARSING_ERRORS as error:
        if has_dicom_suffix or has_dicom_prefix(file):
            raise create_corrupt_file_error(file, "its DICOM header cannot be read") from error
        return ()


def _parse_slices(file: Path, file_bytes: int) -> tuple[Slice, ...]:
    dataset = pydicom.dcmread(file, defer_size=1024, force=True)
    pixel_data: Any = dataset.get_item("PixelData", keep_deferred=True)
    if pixel_data is None:
        is_truncated = dataset.preamble and not len(dataset)
        if is_truncated or dataset.file_meta.get("MediaStorageSOPClassUID") in SCAN_SOP_CLASSES:
            raise create_corrupt_file_error(file, "it ends before its pixels")
        return ()
    is_deflated = dataset.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    has_known_length = pixel_data.length != UNDEFINED_LENGTH and not is_deflated
    if has_known_length and pixel_data.value_tell + pixel_data.length > file_bytes:
        raise create_corrupt_file_error(file, "it ends before its last pixel")
    if dataset.get("SamplesPerPixel", 1) != 1 or dataset.get("Modality") in IGNORED_MODALITIES:
        return ()
    if frame_groups := dataset.get("PerFrameFunctionalGroupsSequence"):
        slices = [
            _create_slice(file, index, _flatten_functional_groups(dataset, frame_group))
            for index, frame_group in enumerate(frame_groups)
        ]
    else:
        slices = [_create_slice(file, None, dataset)] if int(dataset.get("NumberOfFrames") or 1) == 1 else []
    return tuple(filter(None, slices))


def _flatten_functional_groups(dataset: pydicom.Dataset, frame_group: pydicom.Dataset) -> pydicom.Dataset:
    """Return the attributes of one frame, at the top level as in a single-frame image."""
    groups = [*(dataset.get("SharedFunctionalGroupsSequence") or []), frame_group]
    attributes = pydicom.Dataset()
    tags = dataset.keys()  # Iterating over the dataset itself would load the deferred pixel data.
    attributes.update({tag: dataset[tag] for tag in tags if tag.group < FUNCTIONAL_GROUPS_TAG_GROUP})
    for macro in (macro for group in groups for macro in group if macro.VR == "SQ" and macro.value):
        if not macro.is_private:
            attributes.update(macro.value[0])
    return attributes


def _create_slice(file: Path, frame_index: int | None, header: pydicom.Dataset) -> Slice | None:
    """Return the slice that `header` describes, or None if it is a localizer or has no geometry."""
    position, direction_cosines, spacing = (
        header.get(keyword) for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    image_type = np.atleast_1d(header.get("FrameType") or header.get("ImageType") or []).tolist()
    if not (position and direction_cosines and spacing) or "LOCALIZER" in image_type:
        return None
    echo_time = header.get("EchoTime") or header.get("EffectiveEchoTime")
    time_point = header.get("TemporalPositionIdentifier") or header.get("TemporalPositionIndex")
    contrast = [
        "/".join(image_type[2:]),
        echo_time and f"TE {echo_time:g} ms",
        time_point and f"time point {time_point}",
        *(
            text.format(value)
            for keyword, (value_type, text) in CONTRAST_FORMATS.items()
            if keyword in header and (value := _get_single_value(header, keyword, value_type))
        ),
    ]
    # PixelSpacing gives the distance between rows first.
    pixel_steps = np.reshape(direction_cosines, (2, 3)) * np.reshape(spacing, (2, 1))[::-1]
    return Slice(
        file=file,
        frame_index=frame_index,
        instance_uid=str(header.get("SOPInstanceUID")),
        number=int(header.get("InstanceNumber") or 0) if frame_index is None else frame_index + 1,
        series_uid=str(header.get("SeriesInstanceUID")),
        series_number=int(header.get("SeriesNumber") or 0),
        description=" ".join(str(header.get("SeriesDescription") or "no description").split()),
        modality=str(header.get("Modality") or ""),
        frame_of_reference_uid=_get_single_value(header, "FrameOfReferenceUID", str),
        contrast=tuple(filter(None, contrast)),
        acquisition=(
            _get_single_value(header, "AcquisitionNumber", int) or 0,
            _get_single_value(header, "StackID", str) or "",
        ),
        shape=(int(header.get("Rows")), int(header.get("Columns"))),
        position=tuple(np.reshape(position, 3).tolist()),
        pixel_steps=tuple(pixel_steps.ravel().tolist()),
        slope=float(header.get("RescaleSlope") or 1),
        intercept=float(header.get("RescaleIntercept") or 0),
        padding_range=get_padding_range(header),
    )
