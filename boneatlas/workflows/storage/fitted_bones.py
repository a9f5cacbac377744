"""The bones of `adapt` and `propagate` as stored: transform files, entries of `run.json` and report rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boneatlas.articulated.fitting.assessment import BoneState, FittedBone
from boneatlas.io.transforms import write_bone_transform


@dataclass(frozen=True)
class BoneRecord:
    """An entry of `bones` in `run.json`. The field names are its keys.

    `transform` is the path of the bone's transform file relative to the result directory, if it has one.
    The other fields are those of `FittedBone`.
    """

    name: str
    value: int
    confidence: float
    state: BoneState
    centre_lps_mm: list[float]
    transform: str | None


def write_bone_transforms(
    bones: Sequence[FittedBone], output_directory: Path, *, include_unlabelled: bool
) -> list[BoneRecord]:
    """Write the transform of each labelled bone, or of every bone, and return the records of all bones."""
    records = []
    for number, bone in enumerate(bones, start=1):
        transform = None
        if include_unlabelled or bone.state.is_labelled:
            transform = write_bone_transform(output_directory, number, bone.name, bone.pose)
        centre = bone.centre_lps_mm.round(2).tolist()
        records.append(
            BoneRecord(bone.name, bone.value, round(bone.confidence, 3), bone.state, centre, transform)
        )
    return records


def create_report_rows(bones: Sequence[FittedBone]) -> list[dict[str, str | float]]:
    return [{"Bone": bone.name, "State": bone.state, "Confidence": bone.confidence} for bone in bones]
