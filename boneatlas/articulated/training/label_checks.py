"""Detection of training labels that are probably wrong, such as swapped or merged vertebrae."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from boneatlas.articulated.model.joints import find_contact
from boneatlas.articulated.training.bone_instance import BoneInstance, InstancesByCase
from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode


@dataclass(frozen=True)
class LabelCheckConfig:
    """The thresholds of the checks on training labels.

    Attributes:
        min_sample_count: The number of values that a median needs before outliers from it are reported.
        max_volume_ratio: The largest accepted factor between a bone's volume and its expected volume.
        max_similarity_drop: How far a mask's correlation with the mean mask may fall below the median.
        max_excess_gap_mm: How far the gap at a joint may exceed its median over the cases.
        min_truncated_volume_fraction: A truncated bone is used only if its volume reaches this fraction of
            the upper quartile of that bone's volumes.
        large_vertebrae: The vertebrae that are normally much larger than both neighbours, so that their size
            is no sign of merged labels.
    """

    min_sample_count: int = 3
    max_volume_ratio: float = 1.65
    max_similarity_drop: float = 0.2
    max_excess_gap_mm: float = 15.0
    min_truncated_volume_fraction: float = 0.2
    large_vertebrae: tuple[str, ...] = ("C2",)


class SuspectLabels(NamedTuple):
    """The bones of one case that failed a check, and the reason as a clause of a sentence."""

    code: DiagnosticCode
    case: str
    bones: tuple[str, ...]
    reason: str


def exclude_suspect_labels(instances: InstancesByCase, suspects: Iterable[SuspectLabels]) -> list[Diagnostic]:
    """Remove the suspect bones from `instances` if another case has them, and return the diagnostics."""
    diagnostics = []
    # `suspects` may be a generator that reads `instances`, so it is exhausted before the first removal.
    for code, case, bones, reason in list(suspects):
        if any(set(bones) <= set(other) for name, other in instances.items() if name != case):
            for bone in bones:
                instances[case].pop(bone, None)
            outcome = "The labels were excluded from the atlas"
        else:
            outcome = "The labels were kept, because no other case has them"
        diagnostics.append(Diagnostic(code, f"{case}: {reason}. {outcome}. Check them."))
    return diagnostics


def exclude_small_fragments(
    instances: InstancesByCase, names: Sequence[str], config: LabelCheckConfig
) -> None:
    """Remove the truncated bones that are too small to align. Their labels are not errors."""
    for bone in names:
        cases = [bones for bones in instances.values() if bone in bones]
        upper_quartile_mm3 = np.quantile([bones[bone].volume_mm3 for bones in cases], 0.75)
        min_volume_mm3 = config.min_truncated_volume_fraction * upper_quartile_mm3
        for bones in cases:
            if bones[bone].is_truncated and bones[bone].volume_mm3 < min_volume_mm3:
                del bones[bone]


def find_vertebra_errors(instances: InstancesByCase, config: LabelCheckConfig) -> Iterator[SuspectLabels]:
    """Yield the vertebrae that are out of order, or much larger than their neighbours in the same case."""
    for case, bones in instances.items():
        spine = [name for name in VERTEBRAE if name in bones]
        for triple in zip(spine, spine[1:], spine[2:], strict=False):
            upper, middle, lower = (bones[name] for name in triple)
            volume_ratio = middle.volume_mm3 / max(upper.volume_mm3, lower.volume_mm3)
            is_comparable = triple[1] not in config.large_vertebrae and not (
                upper.is_truncated or lower.is_truncated
            )
            if (middle.centre - upper.centre) @ (lower.centre - middle.centre) < 0:
                reason = "{}, {} and {} are out of order, as if swapped".format(*triple)
                yield SuspectLabels(DiagnosticCode.LABELS_OUT_OF_ORDER, case, triple, reason)
            elif is_comparable and volume_ratio > config.max_volume_ratio:
                reason = f"{triple[1]} is far larger than its neighbours, as if merged"
                yield SuspectLabels(DiagnosticCode.LABELS_MERGED, case, triple[1:2], reason)


def find_shape_outliers(
    bone: str, similarity_by_case: Mapping[str, float], config: LabelCheckConfig
) -> Iterator[SuspectLabels]:
    """Yield the cases whose mask of `bone` correlates poorly with the mean after group-wise alignment."""
    if len(similarity_by_case) < config.min_sample_count:
        return
    min_similarity = median(similarity_by_case.values()) - config.max_similarity_drop
    for case, similarity in similarity_by_case.items():
        if similarity < min_similarity:
            reason = f"the shape of {bone} differs from that in the other cases"
            yield SuspectLabels(DiagnosticCode.LABEL_SHAPE_OUTLIER, case, (bone,), reason)


def find_volume_outliers(
    instances: InstancesByCase, names: Sequence[str], config: LabelCheckConfig
) -> Iterator[SuspectLabels]:
    """Yield the bones whose volume differs from the median of all cases, allowing for the patient's size."""
    ratios_by_case: dict[str, dict[str, float]] = defaultdict(dict)
    for bone in names:
        volumes = {
            case: bones[bone].volume_mm3 for case, bones in instances.items() if _is_complete(bones, bone)
        }
        if len(volumes) >= config.min_sample_count:
            median_volume = median(volumes.values())
            for case, volume in volumes.items():
                ratios_by_case[case][bone] = volume / median_volume
    for case, ratios in ratios_by_case.items():
        if len(ratios) < config.min_sample_count:
            continue
        patient_size = median(ratios.values())
        for bone, ratio in ratios.items():
            factor = ratio / patient_size
            if max(factor, 1 / factor) > config.max_volume_ratio:
                reason = f"{bone} has {factor:.1f} times the expected volume"
                yield SuspectLabels(DiagnosticCode.LABEL_VOLUME_OUTLIER, case, (bone,), reason)


def find_gap_outliers(
    instances: InstancesByCase, joints: Iterable[tuple[str, str]], config: LabelCheckConfig
) -> Iterator[SuspectLabels]:
    """Yield the joints whose bones are far apart in one case, as when left and right are swapped."""
    for first, second in joints:
        gaps_mm = {
            case: find_contact(bones[first].points, bones[second].points)[0]
            for case, bones in instances.items()
            if _is_complete(bones, first) and _is_complete(bones, second)
        }
        if len(gaps_mm) < config.min_sample_count:
            continue
        max_gap_mm = median(gaps_mm.values()) + config.max_excess_gap_mm
        for case, gap_mm in gaps_mm.items():
            if gap_mm > max_gap_mm:
                reason = f"{first} and {second} are {gap_mm:.0f} mm apart"
                yield SuspectLabels(DiagnosticCode.JOINT_GAP_OUTLIER, case, (first, second), reason)


def _is_complete(bones: Mapping[str, BoneInstance], name: str) -> bool:
    return name in bones and not bones[name].is_truncated
