"""The result of a leave-one-out study, and its scores as rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, get_warning_messages
from boneatlas.common.options.crossval import FusionVariant, StudyPlan
from boneatlas.workflows.crossval.scores import TargetScores


class CaseStatus(StrEnum):
    """What became of a case. The values appear in `cases.csv`."""

    SCORED = "scored"
    PET_FAILED = "PET failed"
    FAILED = "failed"
    DUPLICATE = "copy"


class CaseRow(NamedTuple):
    """A row of `cases.csv`. `reason` is None for a case that was scored completely."""

    case: str
    status: CaseStatus
    reason: str | None


@dataclass(frozen=True)
class ScoreRow:
    """The measures of one method on one case.

    Attributes:
        case: The name of the target.
        method: The name of the fusion method.
        measures: The value of each measure, by its column name. An undefined measure is None.
        bone: The name of the bone, in the rows for single bones.
        window_mm: The window size, in the rows of the window sweep.
        atlas_count: The maximum number of atlases, in the rows of the atlas count sweep.
    """

    case: str
    method: str
    measures: Mapping[str, float | None]
    bone: str | None = None
    window_mm: float | None = None
    atlas_count: int | None = None


class SummaryStatistics(NamedTuple):
    """The mean and the sample standard deviation of a measure, over the targets for which it is defined."""

    mean: float | None
    sd: float | None
    target_count: int


@dataclass(frozen=True)
class Study:
    """The result of `crossval`.

    Attributes:
        plan: What was measured.
        registration: The name of the registration method.
        cases: The names of all cases, including those that failed or were excluded as duplicates.
        scores: The scores of each target, by its name.
        failures: The error message of each case that failed. A case is also in `scores` if only its PET
            simulation failed.
        copies: For each case that was excluded as a duplicate, the name of the case with the same scan.
    """

    plan: StudyPlan
    registration: str
    cases: list[str]
    scores: dict[str, TargetScores]
    failures: dict[str, str]
    copies: dict[str, str]

    @property
    def atlas_count(self) -> int:
        """The number of atlases that were registered to each target."""
        return len(next(iter(self.scores.values())).registrations)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The findings about failed cases, duplicates, empty segmentations and the PET simulation."""
        diagnostics = [
            Diagnostic(
                DiagnosticCode.CASE_FAILED,
                f"{name} is missing from {'the PET results' if name in self.scores else 'every mean'}: "
                f"{reason}",
            )
            for name, reason in self.failures.items()
        ]
        diagnostics += [
            Diagnostic(
                DiagnosticCode.DUPLICATE_CASE, f"{name} is the same scan as {original}, and was excluded."
            )
            for name, original in self.copies.items()
        ]
        diagnostics += [
            Diagnostic(
                DiagnosticCode.EMPTY_SEGMENTATION,
                f"{row.method} found no bone in {row.case}. That counts as Dice 0, and has no distances.",
            )
            for row in self.list_accuracy_rows()
            if not row.measures["volume_ml"]
        ]
        for name, target in self.scores.items():
            # All of a target's maps share its PET and its tissue classes, and so have the same diagnostics.
            if pet_score := next(iter(target.pet.values()), None):
                diagnostics += [
                    replace(item, message=f"{name}: {item.message}") for item in pet_score.diagnostics
                ]
        return diagnostics

    @property
    def warnings(self) -> list[str]:
        """The message of each diagnostic of severity `warning`."""
        return get_warning_messages(self.diagnostics)

    def list_accuracy_rows(self) -> list[ScoreRow]:
        """Return one row for each target and method, with all bones as one."""
        return [
            self._create_row(name, FusionVariant(method))
            for name in self.scores
            for method in self.plan.methods
        ]

    def list_bone_rows(self) -> list[ScoreRow]:
        """Return one row for each target, method and bone."""
        return [
            ScoreRow(name, method, asdict(measures), bone=bone)
            for name, target in self.scores.items()
            for method in self.plan.methods
            for bone, measures in target.fusions[FusionVariant(method)].bones.items()
        ]

    def list_window_rows(self) -> list[ScoreRow]:
        """Return the rows of the window sweep."""
        return [
            replace(self._create_row(name, variant), window_mm=variant.window_mm)
            for name, target in self.scores.items()
            for variant in target.fusions
            if variant.window_mm
        ]

    def list_atlas_count_rows(self) -> list[ScoreRow]:
        """Return the rows of the atlas count sweep, which ends with the whole library on the same targets."""
        return [
            replace(self._create_row(name, variant), atlas_count=variant.atlas_count or self.atlas_count)
            for name, target in self.scores.items()
            if any(variant.atlas_count for variant in target.fusions)
            for variant in target.fusions
            if not variant.window_mm
        ]

    def list_pet_rows(self) -> list[ScoreRow]:
        """Return one row for each target with a PET and each of its pseudo-CTs."""
        return [
            ScoreRow(name, method, asdict(score.errors))
            for name, target in self.scores.items()
            for method, score in target.pet.items()
        ]

    def list_case_rows(self) -> list[CaseRow]:
        """Return the status of every case."""
        return [self._create_case_row(name) for name in self.cases]

    def _create_row(self, name: str, variant: FusionVariant) -> ScoreRow:
        score = self.scores[name].fusions[variant]
        cost = {"atlases_used": score.atlases_used, "seconds": score.seconds}
        return ScoreRow(name, variant.method, asdict(score.overall) | cost)

    def _create_case_row(self, name: str) -> CaseRow:
        if name in self.copies:
            return CaseRow(name, CaseStatus.DUPLICATE, f"The same scan as {self.copies[name]}.")
        if name not in self.scores:
            return CaseRow(name, CaseStatus.FAILED, self.failures.get(name))
        if name in self.failures:
            return CaseRow(name, CaseStatus.PET_FAILED, self.failures[name])
        return CaseRow(name, CaseStatus.SCORED, None)


def group_rows[Key](
    rows: Iterable[ScoreRow], get_key: Callable[[ScoreRow], Key]
) -> dict[Key, list[ScoreRow]]:
    """Return the rows of each key, with the keys in the order of their first occurrence."""
    groups: dict[Key, list[ScoreRow]] = {}
    for row in rows:
        groups.setdefault(get_key(row), []).append(row)
    return groups


def group_by_method(rows: Iterable[ScoreRow]) -> dict[str, list[ScoreRow]]:
    return group_rows(rows, lambda row: row.method)


def summarize_measure(rows: Iterable[ScoreRow], measure: str) -> SummaryStatistics:
    """Return the statistics of the column `measure`, over the rows in which it is defined."""
    values = [value for row in rows if (value := row.measures[measure]) is not None]
    return SummaryStatistics(
        mean=float(np.mean(values)) if values else None,
        sd=float(np.std(values, ddof=1)) if len(values) > 1 else None,
        target_count=len(values),
    )
