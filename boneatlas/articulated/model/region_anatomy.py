"""The parameters of a fit that depend on the body region of the atlas, and not on the algorithm."""

import math
from dataclasses import asdict, dataclass
from itertools import product

type RotationVectors = tuple[tuple[float, ...], ...]
"""Rotation vectors in degrees, with components along the patient's left, posterior and superior axes."""


@dataclass(frozen=True)
class RegionAnatomy:
    """What the fit assumes about the size, range of motion and distinctiveness of a region's bones.

    The atlas file stores these fields by name, so they are part of its format.

    Attributes:
        common_rotations_deg: The orientations of a bone that the pose search tries first.
        uncommon_rotations_deg: The orientations that it tries when the first fit is not convincing.
        min_start_separation_mm: The minimum distance between two starts of one bone. It must be less than
            the distance between adjacent levels, so that each level can receive a start.
        similar_volume_ratio: Adjacent bones whose volumes differ by less than this factor can be confused.
        normal_overlap_fraction: The fraction of a bone that lies inside a similar neighbour in a correct fit.
        trial_rotation_deg: The rotation about its joint at which a newly activated bone is also tried.
        trial_translation_fraction: The translation along the chain at which it is also tried, as a fraction
            of the distance from its predecessor.
        max_trial_translation_mm: The upper limit of that translation.
        max_level_tolerance_mm: Two fits disagree about a bone if its centres are more than half its radius
            apart. This is the upper limit of that distance, which applies to large bones.
        presence_shift_mm: The translation that must degrade a true match: about half the height of a level.
        min_evidence_per_bone: The decrease in energy, per bone of the atlas, that shows the region is in the
            image.
        sufficient_evidence: The total decrease in energy that suffices for an atlas with many bones.
    """

    common_rotations_deg: RotationVectors
    uncommon_rotations_deg: RotationVectors
    min_start_separation_mm: float
    similar_volume_ratio: float
    normal_overlap_fraction: float
    trial_rotation_deg: float
    trial_translation_fraction: float
    max_trial_translation_mm: float
    max_level_tolerance_mm: float
    presence_shift_mm: float
    min_evidence_per_bone: float
    sufficient_evidence: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name.endswith("_rotations_deg"):
                if not value or not all(
                    len(vector) == 3 and all(map(_is_finite, vector)) for vector in value
                ):
                    raise ValueError(f"`{name}` must be one or more vectors of three finite numbers")
                continue
            lower, upper = _VALUE_RANGES.get(name, (0, math.inf))
            if not (_is_finite(value) and lower <= value <= upper):
                raise ValueError(f"`{name}` must be a finite number from {lower} to {upper}, not {value!r}")


# The inclusive range of each scalar field for which it is not enough to be non-negative.
_VALUE_RANGES = {
    "min_start_separation_mm": (0.1, math.inf),
    "similar_volume_ratio": (1, math.inf),
    "normal_overlap_fraction": (0, 1),
    "trial_rotation_deg": (0, 180),
    "trial_translation_fraction": (0, 1),
    "max_level_tolerance_mm": (0.1, math.inf),
    "presence_shift_mm": (0.1, math.inf),
}


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


# Training writes these values, and atlas files of format version 1 are read with them.
NECK_ANATOMY = RegionAnatomy(
    common_rotations_deg=(*product((-22, 0, 22), (0,), (-28, 0, 28)), (0, -22, 0), (0, 22, 0)),
    uncommon_rotations_deg=(
        *((0, 0, angle) for angle in (-150, -120, -90, -60, 60, 90, 120, 150, 180)),
        *product((-20, 20), (-28, 28), (-35, 35)),
        *((-48, 0, 0), (48, 0, 0), (0, -48, 0), (0, 48, 0)),
    ),
    min_start_separation_mm=12.0,
    similar_volume_ratio=1.8,
    normal_overlap_fraction=0.05,
    trial_rotation_deg=22.0,
    trial_translation_fraction=0.35,
    max_trial_translation_mm=10.0,
    max_level_tolerance_mm=12.5,
    presence_shift_mm=7.0,
    min_evidence_per_bone=3.3,
    sufficient_evidence=36.0,
)
