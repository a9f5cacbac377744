"""Small DICOM series written from volumes."""

import numpy as np
import pydicom
from pydicom import uid

SOP_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
INTERCEPT = -1024


def create_slice_dataset(volume, plane, series=1, modality="CT", **tags):
    """Return the slice with index `plane` of `volume`. `tags` add or replace attributes by keyword."""
    grid = volume.grid
    axes = grid.index_to_world[:3, :3] / grid.spacing
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data((volume.array[plane] - INTERCEPT).astype(np.uint16), "MONOCHROME2", 16)
    dataset.update(
        {
            "SOPClassUID": SOP_CLASSES[modality],
            "Modality": modality,
            "PatientName": "Private^Person",
            "SeriesInstanceUID": f"2.25.{series}",
            "SeriesNumber": series,
            "InstanceNumber": plane + 1,
            "ImagePositionPatient": grid.to_world(np.array([plane, 0, 0])).round(3).tolist(),
            "ImageOrientationPatient": [*axes[:, 2].round(6), *axes[:, 1].round(6)],
            "PixelSpacing": grid.spacing[1:].round(6).tolist(),
            "RescaleSlope": 1,
            "RescaleIntercept": INTERCEPT,
            **tags,
        }
    )
    return dataset


def write_series(volume, directory, planes=None, renumber=False, **tags):
    """Write the slices with the indices `planes`, by default all, and return their paths in that order.

    The files have random names without an extension. `renumber` makes the instance numbers consecutive.
    """
    directory.mkdir(parents=True, exist_ok=True)
    files = []
    for number, plane in enumerate(range(volume.grid.shape[0]) if planes is None else planes, start=1):
        dataset = create_slice_dataset(volume, plane, **tags)
        dataset.InstanceNumber = number if renumber else plane + 1
        files.append(directory / f"IM{dataset.SOPInstanceUID[-12:]}")
        dataset.save_as(files[-1], enforce_file_format=True)
    return files
