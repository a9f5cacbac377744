"""The files of a PET comparison: its tables, its maps, its report and its entries in `run.json`."""

from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

import numpy as np
from markupsafe import Markup

from boneatlas.common.files.records import RunRecord
from boneatlas.common.files.tables import write_table
from boneatlas.common.options.pet import MU_COLOUR_LIMIT_PER_CM, SUV_COLOUR_LIMIT_PERCENT
from boneatlas.core.arrays import FloatArray
from boneatlas.core.volume import Volume
from boneatlas.io.images import write_volume
from boneatlas.metrics.intensity import JointHistogram
from boneatlas.pet.simulation import describe_simulation
from boneatlas.pet.suv_bias import PetBias
from boneatlas.pet.uptake_errors import UptakeErrors
from boneatlas.reports.bias_slices import render_bias_slices
from boneatlas.reports.charts import draw_joint_histogram, draw_line_chart
from boneatlas.reports.html import write_page

ERRORS_FILE = "errors.csv"
HISTOGRAM_FILE = "joint_histogram.csv"
REPORT_FILE = "report.html"
# The file of each volume, by its attribute in `PetBias`.
VOLUME_FILES = {name: f"{name}.nii.gz" for name in ("bias_map", "mu_error", "reference_pet", "test_pet")}
RESULT_FILES = (ERRORS_FILE, HISTOGRAM_FILE, REPORT_FILE, *VOLUME_FILES.values())

ERROR_HISTOGRAM_BIN_COUNT = 40
# The report's heading for each field of `UptakeErrors`.
COLUMN_HEADINGS = {
    "voxels": "Voxels",
    "mean_error_percent": "Mean error (%)",
    "error_sd_percent": "SD (%)",
    "mean_absolute_error_percent": "Mean absolute error (%)",
    "reference_mean": "Reference mean",
    "test_mean": "Test mean",
    "error_of_mean_percent": "Error of the mean (%)",
    "error_of_maximum_percent": "Error of the maximum (%)",
    "slope": "Slope",
    "intercept": "Intercept",
    "r_squared": "R\N{SUPERSCRIPT TWO}",
}


@dataclass(frozen=True)
class PetBiasSettings:
    """The `settings` of a comparison in `run.json`. The field names are its keys."""

    simulated: bool
    conversion: str
    bone_only: bool
    masked: bool


def describe_method(simulated: bool) -> str:
    """Return the paragraph that says whether the errors were simulated or measured."""
    if simulated:
        return describe_simulation()
    return "This compares two PETs that were reconstructed elsewhere. Nothing is simulated."


def write_pet_bias_result(
    directory: Path, bias: PetBias, reference_ct: Volume, settings: PetBiasSettings, record: RunRecord
) -> None:
    """Write `RESULT_FILES` to `directory`, and add the settings and the errors to `record`."""
    # A user's region may also be called "bone", so the rows are a list and not a dictionary.
    rows = [("bone", bias.bone), ("body", bias.body), *bias.regions.items()]
    header = ["region", *(field.name for field in fields(UptakeErrors))]
    write_table(directory / ERRORS_FILE, [header, *([name, *astuple(errors)] for name, errors in rows)])
    _write_joint_histogram(directory / HISTOGRAM_FILE, bias.histogram)
    for attribute, file_name in VOLUME_FILES.items():
        if volume := getattr(bias, attribute):
            write_volume(volume, directory / file_name)
    _write_report(directory / REPORT_FILE, bias, rows, reference_ct, settings)
    record.settings = asdict(settings)
    record.results = {
        "method": describe_method(settings.simulated),
        "bone": asdict(bias.bone) | {"mean_absolute_hu_error": bias.hu_error},
        "body": bias.body,
        "regions": bias.regions,
    }


def _write_joint_histogram(path: Path, histogram: JointHistogram) -> None:
    """Write one row for each bin that is not empty."""
    centres = [f"{centre:.6g}" for centre in _compute_bin_centres(histogram.edges)]
    rows = [(centres[i], centres[j], histogram.counts[i, j]) for i, j in np.argwhere(histogram.counts)]
    write_table(path, [("reference", "test", "voxels"), *rows])


def _write_report(
    path: Path,
    bias: PetBias,
    rows: list[tuple[str, UptakeErrors]],
    reference_ct: Volume,
    settings: PetBiasSettings,
) -> None:
    region_table = [
        {"Region": name} | {COLUMN_HEADINGS[key]: value for key, value in asdict(errors).items()}
        for name, errors in rows
    ]
    error_maps = [
        (heading, f"{limit} {unit}", render_bias_slices(volume, limit, reference_ct, bias.bone_voxels))
        for heading, volume, limit, unit in (
            ("Error in uptake", bias.bias_map, SUV_COLOUR_LIMIT_PERCENT, "%"),
            ("Error in attenuation", bias.mu_error, MU_COLOUR_LIMIT_PER_CM, "per cm"),
        )
        if volume
    ]
    write_page(
        path,
        "pet_bias.html",
        title="Simulated PET bias" if settings.simulated else "Measured PET bias",
        summary={
            "Mean error in bone (%)": bias.bone.mean_error_percent,
            "Mean absolute error in bone (%)": bias.bone.mean_absolute_error_percent,
            "Mean absolute error in bone (HU)": bias.hu_error,
            "Conversion": settings.conversion,
            "Only bone differs": settings.bone_only,
        },
        tables={"Regions": region_table},
        warnings=bias.warnings,
        method=describe_method(settings.simulated),
        charts=_draw_bone_charts(bias),
        error_maps=error_maps,
    )


def _draw_bone_charts(bias: PetBias) -> list[Markup]:
    """Draw the joint histogram and the histogram of the errors, if bone has a regression line."""
    slope, intercept = bias.bone.slope, bias.bone.intercept
    if slope is None or intercept is None:
        return []
    lines = {"y = x": (1.0, 0.0), f"y = {slope:.3f} x {intercept:+.3g}": (slope, intercept)}
    counts, edges = np.histogram(bias.bias_map.array[bias.bone_voxels.array], ERROR_HISTOGRAM_BIN_COUNT)
    distribution = {"bone": list(zip(_compute_bin_centres(edges), counts.tolist(), strict=True))}
    return [
        draw_joint_histogram(
            bias.histogram.edges,
            bias.histogram.counts,
            lines,
            title="Joint histogram",
            x_label="Reference uptake",
            y_label="Test uptake",
        ),
        draw_line_chart(
            distribution, title="Distribution of the error", x_label="Error (%)", y_label="Voxels"
        ),
    ]


def _compute_bin_centres(edges: FloatArray) -> FloatArray:
    return (edges[:-1] + edges[1:]) / 2
