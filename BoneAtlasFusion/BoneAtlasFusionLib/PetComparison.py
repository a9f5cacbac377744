"""The job steps of the PET comparison, and the table and chart of its result."""

import csv
from typing import Any, NamedTuple

import slicer
from slicer.i18n import tr as _

from boneatlas.common.files.records import read_run_record
from boneatlas.common.options.pet import SUV_COLOUR_LIMIT_PERCENT
from boneatlas.scene import views
from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.images import loadVolumeOnFrame
from boneatlas.scene.job import Steps
from boneatlas.scene.paths import openWorkspace
from boneatlas.scene.records import Record, storeRecord
from boneatlas.scene.segmentations import writeLabels
from boneatlas.scene.tables import addTableNode, selectColumns
from boneatlas.scene.worker import Worker, translateMessages

from .Attenuation import writeVolumesRelativeTo


class PetComparison(NamedTuple):
    """The nodes that `comparePet` adds to the scene.

    Attributes:
        table: A table node with the uptake errors of each region.
        chart: A plot chart node of the test uptake against the reference uptake in bone.
        biasMap: A volume node with the error in percent.
    """

    table: Any
    chart: Any
    biasMap: Any


def comparePet(
    worker: Worker, pet: Any, images: dict[str, Any], regions: Any, options: list[str]
) -> Steps[PetComparison]:
    """Run `pet-bias`. `images` maps the name of each of its other image options to a volume node."""
    frame = VolumeFrame(pet, relativeTo=pet)
    with openWorkspace() as directory:
        files = writeVolumesRelativeTo(pet, directory, pet=pet, **images)
        if regions:
            ctFrame = VolumeFrame(images["reference"], relativeTo=pet)
            files["regions"] = writeLabels(regions, ctFrame, directory / "regions")
        petPath, outputPath = files.pop("pet"), directory / "out"
        inputs = [f"--{option}={file}" for option, file in files.items()]
        yield from worker.run(["pet-bias", petPath, *inputs, "--out", outputPath, *options])
        run = read_run_record(outputPath)
        name = slicer.mrmlScene.GenerateUniqueName(_("{pet} error (%)").format(pet=pet.GetName()))
        biasMap = loadVolumeOnFrame(frame, outputPath / "bias_map.nii.gz", name)
        with (outputPath / "joint_histogram.csv").open(encoding="utf-8-sig", newline="") as file:
            bins = list(csv.DictReader(file))
    views.setSignedColours(biasMap, SUV_COLOUR_LIMIT_PERCENT)
    table = addTableNode(_("{pet} errors").format(pet=pet.GetName()), _createErrorColumns(run.results))
    storeRecord(
        table,
        {"method": run.results["method"], "warnings": translateMessages(run.warnings)},
    )
    return PetComparison(table, _createUptakeChart(pet.GetName(), bins, run.results["bone"]), biasMap)


def _createErrorColumns(results: Record) -> dict[str, list[Any]]:
    rows = [(_("All bone"), results["bone"]), (_("Whole body"), results["body"]), *results["regions"].items()]
    titles = {
        "mean_error_percent": _("Mean error (%)"),
        "mean_absolute_error_percent": _("Mean absolute error (%)"),
        "error_sd_percent": _("SD (%)"),
        "error_of_maximum_percent": _("Error of the maximum (%)"),
        "slope": _("Slope"),
        "voxels": _("Voxels"),
    }
    columns = selectColumns([errors for _name, errors in rows], titles)
    return {_("Region"): [name for name, _errors in rows], **columns}


def _createUptakeChart(pet: str, bins: list[dict[str, str]], bone: Record) -> Any:
    """Plot the occupied bins of the joint histogram, the identity line and the regression line."""
    reference, test = ([float(row[key]) for row in bins] for key in ("reference", "test"))
    lineEnds = [0.0, max(reference, default=1.0)]
    curves = {_("Bone"): (reference, test), _("Identity"): (lineEnds, lineEnds)}
    if bone["slope"] is not None:
        curves[_("Regression")] = (lineEnds, [bone["slope"] * end + bone["intercept"] for end in lineEnds])
    scene, xTitle, yTitle = slicer.mrmlScene, _("Reference uptake"), _("Test uptake")
    title = _("{pet} in bone").format(pet=pet)
    chart = scene.AddNewNodeByClass("vtkMRMLPlotChartNode", scene.GenerateUniqueName(title))
    chart.SetTitle(title)
    chart.SetXAxisTitle(xTitle)
    chart.SetYAxisTitle(yTitle)
    for name, (x, y) in curves.items():
        series = scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", name)
        series.SetAndObserveTableNodeID(addTableNode(f"{title}, {name}", {xTitle: x, yTitle: y}).GetID())
        series.SetXColumnName(xTitle)
        series.SetYColumnName(yTitle)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetLineStyle(series.LineStyleSolid if x is lineEnds else series.LineStyleNone)
        series.SetMarkerStyle(series.MarkerStyleNone if x is lineEnds else series.MarkerStyleCircle)
        series.SetUniqueColor()
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart
