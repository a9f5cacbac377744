"""Decoding the stored pixel values of a DICOM slice, which do not depend on its transfer syntax."""

import tempfile
from functools import lru_cache
from pathlib import Path

import pydicom
from pydicom import encaps, uid

from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Voxels

PIXEL_FORMAT_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def decode_stored_pixels(file: Path, frame_index: int | None) -> Voxels:
    """Return the stored values of one frame, before rescaling.

    MONOCHROME1 only tells a viewer to show low values as white (PS3.3 C.7.6.3.1.2), so it changes no value.
    """
    dataset = _read_dataset(file)
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        return _decompress_frame(dataset, frame_index or 0)
    return pydicom.pixels.pixel_array(dataset, index=frame_index)


def release_cached_file() -> None:
    """Free the file that `decode_stored_pixels` keeps, so that it parses a multi-frame file only once."""
    _read_dataset.cache_clear()


@lru_cache(maxsize=1)
def _read_dataset(file: Path) -> pydicom.FileDataset:
    dataset = pydicom.dcmread(file, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    return dataset


def _decompress_frame(dataset: pydicom.FileDataset, frame_index: int) -> Voxels:
    """Decode a frame with GDCM in SimpleITK, which has the JPEG decoders that pydicom leaves to plug-ins.

    ITK inverts MONOCHROME1, and applies one rescale slope to all frames. It therefore gets a file with only
    the compressed frame and its pixel format.
    """
    from boneatlas.io.itk import read_array

    frame_count = int(dataset.get("NumberOfFrames") or 1)
    frame = pydicom.Dataset()
    for keyword in filter(dataset.__contains__, PIXEL_FORMAT_KEYWORDS):
        frame.add(dataset[keyword])
    frame.SOPClassUID, frame.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid(None)
    frame.SamplesPerPixel, frame.PhotometricInterpretation = 1, "MONOCHROME2"
    frame_bytes = encaps.get_frame(dataset.PixelData, frame_index, number_of_frames=frame_count)
    frame.add_new("PixelData", "OB", encaps.encapsulate([frame_bytes]))
    frame.file_meta = pydicom.FileMetaDataset()
    frame.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "frame.dcm")
        frame.save_as(path, enforce_file_format=True)
        try:
            return read_array(path, "GDCMImageIO")[0]
        except InputError as error:
            raise ValueError(f"GDCM failed on {frame.file_meta.TransferSyntaxUID.name}") from error
