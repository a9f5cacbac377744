"""Findings about a result that is still usable. Programs test the code, and people read the message."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto


class Severity(StrEnum):
    """Only diagnostics of severity `WARNING` appear in a result's `warnings`."""

    INFO = auto()
    WARNING = auto()


class Quality(StrEnum):
    """The verdict on a result. It is `review` exactly if the result has warnings, which are its reasons."""

    PASS = auto()
    REVIEW = auto()


class DiagnosticCode(StrEnum):
    """What a diagnostic reports. The values are stored in `run.json`, so they never change."""

    UNSPECIFIED = auto()
    """The diagnostic comes from a record that has no code for it, or one that this version does not know."""

    # Multi-atlas segmentation
    BODY_NOT_COVERED = auto()
    """No atlas covers a material part of the body, so the result has no pseudo-CT or attenuation map."""
    POOR_IMAGE_MATCH = auto()
    """Around much of the bone, no registered atlas resembles the MR."""
    TOO_FEW_ATLASES = auto()
    """So few atlases cover the bone, or a part of it, that they cannot outvote a bad registration."""
    SPINAL_LEVEL_UNCERTAIN = auto()
    """The vertebrae may have the names of their neighbours."""
    BONE_EXTRAPOLATED = auto()
    """Some bone lies outside every atlas's field of view, and is extrapolated."""

    # Alignment of MR to CT
    PAIR_NOT_ALIGNED = auto()
    """A case was left out of the new library, because its MR could not be aligned to its CT."""

    # Training an articulated atlas
    LABELS_OUT_OF_ORDER = auto()
    """Three consecutive vertebrae of a training case are not in anatomical order."""
    LABELS_MERGED = auto()
    """A vertebra of a training case is much larger than both of its neighbours."""
    LABEL_VOLUME_OUTLIER = auto()
    """A bone's volume differs greatly from that in the other training cases, allowing for patient size."""
    LABEL_SHAPE_OUTLIER = auto()
    """A bone's aligned mask correlates poorly with the mean mask of the training cases."""
    JOINT_GAP_OUTLIER = auto()
    """Two bones that are adjacent in the other training cases are far apart in one."""

    # Adaptation and propagation
    BONE_NOT_FOUND = auto()
    """A bone that should be in the field of view does not match the image, and is not labelled."""
    AMBIGUOUS_LEVEL = auto()
    """A fit that puts a bone elsewhere, such as at the next vertebral level, is almost as good."""
    POOR_BONE_MATCH = auto()
    """A bone is labelled, but with low confidence."""
    REGION_NOT_RECOGNIZED = auto()
    """The image would have been refused as other anatomy if no bone had been pinned."""
    SHAPE_MISMATCH = auto()
    """No rigid pose aligns all regions of the CT's bones with the MR, which may be of another patient."""
    BONE_INFERRED = auto()
    """The MR shows too little of a vertebra, which is therefore positioned from the adjacent bones."""

    # Attenuation and PET
    UNCLASSIFIED_CAVITY = auto()
    """A large dark cavity in the body does not look like a lung, and counts as soft tissue."""
    UNSUITABLE_MR_CONTRAST = auto()
    """Some tissue is as dark as air or lung in the MR, so the result has no pseudo-CT or attenuation map."""
    ACTIVITY_OUTSIDE_FOV = auto()
    """Some of the PET's activity lies outside the image that gives the attenuation."""
    REGION_WITHOUT_UPTAKE = auto()
    """A region contains no PET voxel with uptake, so its errors are undefined."""

    # Cohorts and cross-validation
    RESULT_FROM_OTHER_VERSION = auto()
    """A cohort kept a patient's result that another version of boneatlas made."""
    CASE_FAILED = auto()
    """A case is missing from the results of a cohort or a study, or from a study's PET results."""
    DUPLICATE_CASE = auto()
    """A case has the same scan as another, and was excluded from a study."""
    EMPTY_SEGMENTATION = auto()
    """A fusion method found no bone in a target of a study."""


@dataclass(frozen=True)
class Diagnostic:
    """One finding about a result.

    Attributes:
        code: What was found, as a stable identifier.
        message: The finding and its remedy, in full sentences.
        severity: Whether the user should check the result.
    """

    code: DiagnosticCode
    message: str
    severity: Severity = Severity.WARNING


def get_warning_messages(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return [diagnostic.message for diagnostic in diagnostics if diagnostic.severity is Severity.WARNING]


def get_quality(warnings: Sequence[str]) -> Quality:
    """Return the verdict on a result that has the warning messages `warnings`."""
    return Quality.REVIEW if warnings else Quality.PASS


class HasDiagnostics:
    """A mixin for results, which declare the field `diagnostics`."""

    diagnostics: list[Diagnostic]

    @property
    def warnings(self) -> list[str]:
        """The message of each diagnostic of severity `warning`."""
        return get_warning_messages(self.diagnostics)

    @property
    def quality(self) -> Quality:
        """`review` if the result has `warnings`, which are the reasons to check it, and otherwise `pass`."""
        return get_quality(self.warnings)
