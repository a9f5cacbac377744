"""The report of a leave-one-out study, arranged like the tables and figures of Arabi and Zaidi (2016)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from boneatlas.common.options.pet import MU_COLOUR_LIMIT_PER_CM, SUV_COLOUR_LIMIT_PERCENT
from boneatlas.core.arrays import FloatArray
from boneatlas.metrics.fragments import LARGE_FRAGMENT_ML
from boneatlas.metrics.intensity import compute_joint_histogram, fit_line
from boneatlas.pet.simulation import describe_simulation
from boneatlas.reports.charts import SeriesPoints, draw_joint_histogram, draw_line_chart
from boneatlas.reports.html import MISSING_VALUE, write_page
from boneatlas.workflows.crossval.pet import PetStudyConfig
from boneatlas.workflows.crossval.result import (
    ScoreRow,
    Study,
    group_by_method,
    group_rows,
    summarize_measure,
)
from boneatlas.workflows.crossval.scores import PetScore

type TextTable = list[list[str]]
"""A header, and then the rows."""


class MeasureFormat(NamedTuple):
    heading: str
    decimal_count: int


REPORT_FILE = "report.html"
LARGE_FRAGMENTS_HEADING = f"Fragments above {LARGE_FRAGMENT_ML} ml"
ACCURACY_FORMATS = {
    "dice": MeasureFormat("Dice", 3),
    "relative_volume_difference_percent": MeasureFormat("Volume difference (%)", 1),
    "jaccard": MeasureFormat("Jaccard", 3),
    "sensitivity": MeasureFormat("Sensitivity", 3),
    "precision": MeasureFormat("Precision", 3),
    "mean_surface_distance_mm": MeasureFormat("Mean surface distance (mm)", 2),
    "hausdorff_mm": MeasureFormat("Hausdorff distance (mm)", 1),
    "hausdorff_95_mm": MeasureFormat("95 % Hausdorff distance (mm)", 1),
    "distance_error_mm": MeasureFormat("Distance error (mm)", 2),
    "fragments": MeasureFormat("Fragments", 1),
    "reference_fragments": MeasureFormat("\N{EM SPACE}in the reference", 1),
    "large_fragments": MeasureFormat(LARGE_FRAGMENTS_HEADING, 1),
    "reference_large_fragments": MeasureFormat("\N{EM SPACE}in the reference", 1),
}
PET_ERROR_FORMATS = {
    "mean_error_percent": MeasureFormat("Bone: error (%)", 1),
    "mean_absolute_error_percent": MeasureFormat("Bone: absolute error (%)", 1),
    "hot_spot_error_percent": MeasureFormat("Hot spots: error (%)", 1),
    "hot_spot_absolute_error_percent": MeasureFormat("Hot spots: absolute error (%)", 1),
    "mean_absolute_hu_error": MeasureFormat("Bone: absolute error (HU)", 0),
}
# The axes of a joint histogram end here. A few tumour voxels would compress all others into one corner.
MAX_UPTAKE_PERCENTILE = 99.5


@dataclass(frozen=True)
class _SweepSection:
    target_names: list[str]
    charts: list[Markup]


@dataclass(frozen=True)
class _PetSection:
    """`example` is the row of the case whose `example_scores` are shown as images."""

    description: str
    target_count: int
    table: TextTable
    histograms: list[Markup]
    example: ScoreRow
    example_scores: dict[str, PetScore]


def write_study_report(directory: Path, study: Study, pet_config: PetStudyConfig) -> None:
    """Write `REPORT_FILE`, which embeds all of its charts and images."""
    accuracy_rows = study.list_accuracy_rows()
    dice_by_case = [
        {"Case": name, "Atlases used": rows[0].measures["atlases_used"]}
        | {row.method: row.measures["dice"] for row in rows}
        for name, rows in group_rows(accuracy_rows, lambda row: row.case).items()
    ]
    dice_by_bone = [
        {"Bone": bone}
        | {
            method: summarize_measure(rows, "dice").mean
            for method, rows in group_by_method(bone_rows).items()
        }
        for bone, bone_rows in group_rows(study.list_bone_rows(), lambda row: row.bone).items()
    ]
    write_page(
        directory / REPORT_FILE,
        "crossval.html",
        title="Leave-one-out study",
        summary={
            "Targets scored": f"{len(study.scores)} of {len(study.cases) - len(study.copies)}",
            "Atlases for each target": study.atlas_count,
            "Mean number of atlases used": summarize_measure(accuracy_rows, "atlases_used").mean,
            "Registration": study.registration,
        },
        tables={
            "Dice by case": dice_by_case,
            "Mean Dice by bone": dice_by_bone if len(dice_by_bone) > 1 else [],
        },
        warnings=study.warnings,
        accuracy=_tabulate_means(accuracy_rows, ACCURACY_FORMATS),
        ranking=tabulate_ranking(accuracy_rows),
        window_sweep=_create_window_section(study.list_window_rows()),
        atlas_count_sweep=_create_atlas_count_section(study.list_atlas_count_rows()),
        pet=_create_pet_section(study, pet_config),
        hot_spots=pet_config.hot_spots,
        max_uptake_percentile=MAX_UPTAKE_PERCENTILE,
        suv_colour_limit=SUV_COLOUR_LIMIT_PERCENT,
        mu_colour_limit=MU_COLOUR_LIMIT_PER_CM,
    )


def tabulate_ranking(rows: Sequence[ScoreRow]) -> TextTable:
    """Rank the methods by mean Dice, and compare each with the next by a paired t confidence interval."""
    from scipy import stats  # The import is slow, and a study that is refused never needs it.

    dice = {
        method: np.array([row.measures["dice"] or 0 for row in method_rows])
        for method, method_rows in group_by_method(rows).items()
    }
    if len(dice) < 2:
        return []
    table = [
        ["Method", "Compared with", "Difference in Dice", "95 % confidence interval", "Better on targets"]
    ]
    for better, worse in pairwise(sorted(dice, key=lambda method: -dice[method].mean())):
        differences = dice[better] - dice[worse]
        count, mean, interval = len(differences), differences.mean(), MISSING_VALUE
        if count > 1:
            low, high = mean + stats.sem(differences) * np.array(stats.t.interval(0.95, count - 1))
            interval = f"{low:+.4f} to {high:+.4f}"
        table.append([better, worse, f"{mean:.4f}", interval, f"{(differences > 0).sum()} of {count}"])
    return table


def _tabulate_means(rows: Sequence[ScoreRow], formats: Mapping[str, MeasureFormat]) -> TextTable:
    """Return a table with a column for each method and a row for each measure in `formats`."""
    groups = group_by_method(rows)
    return [
        ["", *groups],
        *(
            [heading, *(_format_mean(group, measure, decimal_count) for group in groups.values())]
            for measure, (heading, decimal_count) in formats.items()
        ),
    ]


def _format_mean(rows: Sequence[ScoreRow], measure: str, decimal_count: int) -> str:
    """Format the mean and standard deviation, and the number of targets if some lack the measure."""
    mean, sd, target_count = summarize_measure(rows, measure)
    numbers = (f"{number:z.{decimal_count}f}" for number in (mean, sd) if number is not None)
    text = " \N{PLUS-MINUS SIGN} ".join(numbers) or MISSING_VALUE
    return text if target_count == len(rows) else f"{text} (n = {target_count})"


def _create_window_section(rows: Sequence[ScoreRow]) -> _SweepSection | None:
    if not rows:
        return None
    return _SweepSection(_list_case_names(rows), [_draw_sweep_chart(rows, "Window (mm)", "dice", "Dice")])


def _create_atlas_count_section(rows: Sequence[ScoreRow]) -> _SweepSection | None:
    if not rows:
        return None
    charts = [
        _draw_sweep_chart(rows, "Atlases", "dice", "Dice"),
        # The median ignores the first fusion of a process, which also loads or compiles code.
        _draw_sweep_chart(rows, "Atlases", "seconds", "Seconds for one fusion", median),
        _draw_sweep_chart(rows, "Atlases", "fragments", "Fragments"),
        _draw_sweep_chart(rows, "Atlases", "large_fragments", LARGE_FRAGMENTS_HEADING),
    ]
    return _SweepSection(_list_case_names(rows), charts)


def _list_case_names(rows: Sequence[ScoreRow]) -> list[str]:
    return list(dict.fromkeys(row.case for row in rows))


def _draw_sweep_chart(
    rows: Sequence[ScoreRow],
    x_label: str,
    measure: str,
    title: str,
    average: Callable[[list[float]], float] = fmean,
) -> Markup:
    """Draw `measure` against the swept parameter, for each method and for the reference if it has one."""

    def compute_curve(curve_rows: Sequence[ScoreRow], column: str) -> SeriesPoints:
        groups = group_rows(curve_rows, lambda row: row.window_mm or row.atlas_count or 0)
        return [(x, average([row.measures[column] or 0 for row in groups[x]])) for x in sorted(groups)]

    series = {
        method: compute_curve(method_rows, measure) for method, method_rows in group_by_method(rows).items()
    }
    if f"reference_{measure}" in rows[0].measures:
        series["reference"] = compute_curve(rows, f"reference_{measure}")
    return draw_line_chart(series, title=title, x_label=x_label, y_label=title)


def _create_pet_section(study: Study, config: PetStudyConfig) -> _PetSection | None:
    rows = study.list_pet_rows()
    if not rows:
        return None
    groups = group_by_method(rows)
    # The example is the case with the median absolute error for the last method.
    ranked_rows = sorted(
        groups[rows[-1].method], key=lambda row: row.measures["mean_absolute_error_percent"] or 0
    )
    example = ranked_rows[len(ranked_rows) // 2]
    target_scores = [target.pet for target in study.scores.values() if target.pet]
    return _PetSection(
        description=describe_simulation(config.pet_simulation),
        target_count=len(target_scores),
        table=_tabulate_means(rows, PET_ERROR_FORMATS),
        histograms=[
            _draw_uptake_histogram(
                method, np.hstack([scores[method].bone_uptake for scores in target_scores])
            )
            for method in groups
        ],
        example=example,
        example_scores=study.scores[example.case].pet,
    )


def _draw_uptake_histogram(method: str, uptake: FloatArray) -> Markup:
    """Draw the joint histogram of `uptake`, whose two rows are the reference and the test values."""
    fit = fit_line(*uptake)
    lines, title = {"y = x": (1.0, 0.0)}, method
    if fit and fit.r_squared is not None:
        lines[f"y = {fit.slope:.3f} x {fit.intercept:+.2g}"] = (fit.slope, fit.intercept)
        title = f"{method}: R\N{SUPERSCRIPT TWO} = {fit.r_squared:.3f}"
    max_uptake = np.percentile(uptake[0], MAX_UPTAKE_PERCENTILE, method="higher")
    histogram = compute_joint_histogram(*uptake[:, uptake.max(axis=0) <= max_uptake])
    return draw_joint_histogram(
        histogram.edges,
        histogram.counts,
        lines,
        title=title,
        x_label="Reference uptake",
        y_label="Test uptake",
    )
