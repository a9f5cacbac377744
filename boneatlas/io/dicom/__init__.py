"""Reading DICOM series, and writing DICOM segmentations and CT series."""
