"""The scores of one target of a leave-one-out study, and their conversion to and from checkpoints."""

from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, Severity
from boneatlas.common.options.crossval import FusionVariant
from boneatlas.core.arrays import FloatArray
from boneatlas.metrics.comparison import Measures
from boneatlas.workflows.checkpoints import Checkpoint


class RegistrationScore(NamedTuple):
    """The outcome of one atlas's registration. The fields are columns of `registrations.csv`."""

    atlas: str
    score: float | None
    used: bool
    reason: str | None


@dataclass(frozen=True)
class FusionScore:
    """The accuracy and the cost of one fusion variant on one target.

    Attributes:
        overall: The measures of all bones as one.
        bones: The measures of each bone, by its name.
        atlases_used: The number of atlases that were fused.
        seconds: The duration of the fusion, without registration.
    """

    overall: Measures
    bones: dict[str, Measures]
    atlases_used: int
    seconds: float

    def to_checkpoint(self) -> Checkpoint:
        return Checkpoint(asdict(self))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        values = checkpoint.values
        bones = {name: Measures(**measures) for name, measures in values["bones"].items()}
        return cls(Measures(**values["overall"]), bones, values["atlases_used"], values["seconds"])


@dataclass(frozen=True)
class PetErrors:
    """The errors of one pseudo-CT, in bone and in hot spots. The fields are columns of `pet_by_case.csv`."""

    mean_error_percent: float | None
    mean_absolute_error_percent: float | None
    hot_spot_error_percent: float | None
    hot_spot_absolute_error_percent: float | None
    mean_absolute_hu_error: float | None


@dataclass(frozen=True)
class PetScore:
    """The simulated SUV bias of one pseudo-CT on one target.

    Attributes:
        errors: The mean errors.
        uptake_error_image: A coronal slice of the error in uptake, as a data URI.
        attenuation_error_image: The same slice of the error in attenuation, as a data URI.
        slice_position: The caption of that slice.
        diagnostics: The findings about the target's PET and tissue classes.
        bone_uptake: The reference and the test uptake of each voxel in bone, with shape `(2, n)`.
    """

    errors: PetErrors
    uptake_error_image: str
    attenuation_error_image: str
    slice_position: str
    diagnostics: list[Diagnostic]
    bone_uptake: FloatArray

    def to_checkpoint(self) -> Checkpoint:
        values = asdict(self)
        arrays = {"bone_uptake": values.pop("bone_uptake")}
        return Checkpoint(values, arrays)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        values = dict(checkpoint.values)
        values["errors"] = PetErrors(**values["errors"])
        values["diagnostics"] = [
            Diagnostic(DiagnosticCode(entry["code"]), entry["message"], Severity(entry["severity"]))
            for entry in values["diagnostics"]
        ]
        return cls(**values, bone_uptake=checkpoint.arrays["bone_uptake"])


@dataclass(frozen=True)
class TargetScores:
    """Everything that was measured on one target.

    Attributes:
        registrations: The outcome of each atlas's registration.
        fusions: The score of each fusion variant.
        pet: The SUV bias by method, beginning with the map without bone. It is empty without a simulation.
    """

    registrations: list[RegistrationScore]
    fusions: dict[FusionVariant, FusionScore]
    pet: dict[str, PetScore]
