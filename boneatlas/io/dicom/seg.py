"""Writing a label map as a DICOM Segmentation."""

from pathlib import Path

import highdicom
import numpy as np
from highdicom import seg
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from boneatlas import __version__
from boneatlas.common.anatomy import get_colour, remove_control_characters
from boneatlas.common.terminology import get_term
from boneatlas.core.volume import LabelMap
from boneatlas.io.dicom.source import EQUIPMENT, SourceSeries, write_dataset

SERIES_NUMBER = 9002
SERIES_DESCRIPTION = "Bone Atlas labels - research only"
MAX_SEGMENT_LABEL_BYTES = 64


def write_dicom_segmentation(labels: LabelMap, source: SourceSeries, path: Path) -> None:
    """Write one binary segment for each label, numbered from 1 in the order of the label values."""
    values = sorted(labels.names)
    planes = source.resample_to_slices(labels)
    segment_numbers = np.zeros(planes.shape, np.min_scalar_type(len(values)))
    segment_numbers[planes > 0] = np.searchsorted(values, planes[planes > 0]) + 1
    slices, spacing = source.series.slices, source.series.grid.spacing
    # A multi-frame file may hold its frames in any order, and may hold other volumes too.
    order = np.argsort([slice_.frame_index or 0 for slice_ in slices], kind="stable")
    segmentation = seg.Segmentation(
        source_images=list(source.headers.values()),
        pixel_array=segment_numbers[order],
        segmentation_type="BINARY",
        segment_descriptions=[
            _describe_segment(number, labels.names[value]) for number, value in enumerate(values, start=1)
        ],
        series_instance_uid=uid.generate_uid(None),
        series_number=SERIES_NUMBER,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        device_serial_number="none",
        content_label="BONES",
        pixel_measures=highdicom.PixelMeasuresSequence(
            spacing[1:].round(9).tolist(),
            round(source.thickness_mm, 6),
            round(source.thickness_mm, 6) if source.series.is_evenly_spaced else None,
        ),
        plane_orientation=highdicom.PlaneOrientationSequence("PATIENT", source.orientation),
        plane_positions=[
            highdicom.PlanePositionSequence("PATIENT", slices[index].position) for index in order
        ],
        series_description=SERIES_DESCRIPTION,
        specific_character_set=source.select_character_set("".join(labels.names.values())),
        **EQUIPMENT,  # type: ignore[arg-type]
    )
    write_dataset(segmentation, path)


def _describe_segment(number: int, name: str) -> seg.SegmentDescription:
    term = get_term(name)
    # A backslash would split the label into two values.
    text = remove_control_characters(name).replace("\\", "/")
    segment = seg.SegmentDescription(
        segment_number=number,
        segment_label=text.encode()[:MAX_SEGMENT_LABEL_BYTES].decode(errors="ignore"),
        segmented_property_category=Code(*term.category),
        segmented_property_type=Code(*term.type),
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "Bone Atlas", codes.DCM.DeformableModels, __version__
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(
            *(round(255 * channel) for channel in get_colour(name))
        ),
    )
    if term.side:
        side: Dataset = highdicom.sr.CodedConcept(*term.side)
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [side]
    return segment
