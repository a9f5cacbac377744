"""The `adapt` workflow: segmentation and naming of each bone in an image with an articulated atlas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from boneatlas.articulated.fitting.optimizer import Pins
from boneatlas.articulated.fitting.segmentation import Adaptation, SegmentationConfig, segment_bones
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.common.errors import InputError
from boneatlas.common.files.records import RunRecord
from boneatlas.common.options.articulated import STRATEGIES, Strategy
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume
from boneatlas.io.images import VolumeSource, get_source_name, read_ct, read_mr
from boneatlas.io.labels import write_labels
from boneatlas.io.source_identity import SOURCE_KEY, compute_source_identity
from boneatlas.io.transforms import TRANSFORMS_DIRECTORY
from boneatlas.reports.html import write_report
from boneatlas.workflows.run import Run
from boneatlas.workflows.storage.articulated_atlas import AtlasSource, get_atlas_name, read_articulated_atlas
from boneatlas.workflows.storage.fitted_bones import create_report_rows, write_bone_transforms

OUTPUT_NAMES = ("labels.nii.gz", "labels.csv", "report.html", TRANSFORMS_DIRECTORY)


def adapt(
    image: VolumeSource,
    out: Path | str | None = None,
    *,
    atlas: AtlasSource = None,
    strategy: str = "dynamic",
    root: str | None = None,
    pins: Mapping[str, Sequence[float]] | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Adaptation:
    """Segment and name each bone of an image by adapting an articulated atlas to it.

    The method is that of Steger, Jung and Wesarg. No initial alignment is needed.

    Args:
        image: A file, a DICOM directory or a `Volume`. It is a CT in Hounsfield units, or an MR if the atlas
            was trained on MR.
        out: The directory for the labels, one transform per bone, the report and `run.json`. By default
            nothing is written.
        atlas: A trained atlas or its file. The default is the built-in head-and-neck CT atlas.
        strategy: `dynamic`, the default, activates the bones one by one, starting with the root. `plain`
            fits all bones at once, and more often misses the vertebral level.
        root: The name of the bone to fit first. By default the pinned bones are tried, or without pins every
            bone, and the best fit is kept.
        pins: A point inside each of any number of bones, by name, in LPS millimetres. A pin corrects a wrong
            vertebral level. By default no bone is pinned.
        overwrite: Whether an earlier result in `out` is replaced. By default it is an error.
        progress: A callback that receives the current stage and the completed fraction. By default progress
            is not reported.

    Returns:
        The labels on the grid of `image`, the state, confidence and pose of each bone, and the diagnostics.

    Raises:
        InputError: The image or the atlas cannot be read, or `strategy`, `root` or `pins` is invalid.
            A pin is invalid too if no anatomically possible fit has its bone there.
        OrientationError: The image matches the atlas only after a rotation by 180 degrees.
        RegistrationError: The image does not show the bones of the atlas.
        OutputError: `out` cannot be written, or holds a result and `overwrite` is false.
    """
    if strategy not in STRATEGIES:
        raise InputError(f"There is no strategy {strategy!r}. Use {' or '.join(STRATEGIES)}.")
    model, config = read_articulated_atlas(atlas), SegmentationConfig()
    root_index = None if root is None else model.get_bone_index(root)
    with (
        Run("adapt", inputs=(image, atlas), overwrite=overwrite, progress=progress) as run,
        threadpool_limits(1),
    ):
        output_directory = run.open_directory(out, OUTPUT_NAMES) if out else None
        with run.track_stage("read", "Reading the image", 0.1):
            scan = (read_ct if model.modality == "ct" else read_mr)(image)
            input_grid, scan = scan.grid, reorient_to_canonical(scan)
        pins_by_index = _resolve_pins(model, pins or {}, input_grid)
        with run.track_stage("adapt", "Adapting the atlas", 0.85) as stage_progress:
            result = segment_bones(
                model,
                scan,
                strategy=Strategy(strategy),
                root_index=root_index,
                pins=pins_by_index,
                image_name=get_source_name(image, "The image"),
                config=config,
                progress=stage_progress,
            )
            result = replace(result, labels=resample(result.labels, input_grid))
        run.record.settings = {
            "atlas": get_atlas_name(atlas),
            "strategy": strategy,
            "root": root,
            "pins": {model.names[index]: point.tolist() for index, point in pins_by_index.items()},
        }
        run.record.config = {"segmentation": config, "anatomy": model.anatomy}
        run.record.diagnostics = result.diagnostics
        if output_directory:
            with run.track_stage("write", "Writing the results", 1.0):
                _write_result(output_directory, scan, model, result, run.record)
    return result


def _resolve_pins(atlas: ArticulatedAtlas, pins: Mapping[str, Sequence[float]], grid: Grid) -> Pins:
    """Return `pins` by bone index, after checking that each is a point inside `grid`."""
    pins_by_index = {atlas.get_bone_index(name): np.array(point, dtype=float) for name, point in pins.items()}
    if len(pins_by_index) < len(pins):
        raise InputError(f"One bone is pinned twice among {', '.join(pins)}. Keep one pin for each bone.")
    for index, point in pins_by_index.items():
        if point.shape != (3,) or not grid.contains(point):
            raise InputError(
                f"The pin for {atlas.names[index]}, {point.tolist()}, is not a point of the image. "
                "Give X,Y,Z in LPS millimetres: Slicer's RAS with the first two signs changed."
            )
    return pins_by_index


def _write_result(
    output_directory: Path, scan: Volume, atlas: ArticulatedAtlas, result: Adaptation, record: RunRecord
) -> None:
    """Write the labels, the transforms and the report, and add the bones to `record`."""
    write_labels(result.labels, output_directory)
    record.results[SOURCE_KEY] = compute_source_identity(scan)
    record.results["fitted_first"] = result.root
    record.results["bones"] = write_bone_transforms(result.bones, output_directory, include_unlabelled=True)
    summary = {
        "Quality": result.quality,
        "Atlas": record.settings["atlas"],
        "Strategy": record.settings["strategy"],
        "Fitted first": result.root,
    }
    write_report(
        output_directory / "report.html",
        title="Articulated atlas",
        image=scan,
        labels=result.labels,
        summary=summary | ({"Terms of the atlas": atlas.terms} if atlas.terms else {}),
        tables={"Bones": create_report_rows(result.bones)},
        warnings=result.warnings,
    )
