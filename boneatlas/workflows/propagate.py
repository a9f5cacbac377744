"""The `propagate` workflow: propagation of a patient's bones from CT to MR, and registration of the two."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from boneatlas.articulated.fitting.assessment import FittedBone
from boneatlas.articulated.fitting.segmentation import SegmentationConfig, segment_bones
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.propagation.deformation import (
    SkeletonDeformationConfig,
    compute_skeleton_deformation,
)
from boneatlas.articulated.propagation.localization import LocalizationConfig, locate_bones_in_mr
from boneatlas.articulated.propagation.personalization import (
    PersonalizationConfig,
    personalize_atlas,
    split_into_rigid_parts,
)
from boneatlas.articulated.propagation.rasterization import create_fine_grid, create_label_map
from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.common.files.records import RunRecord
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.arrays import Affine
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import AIR_HU
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.alignment_checks import check_labels_inside
from boneatlas.io.images import VolumeSource, get_source_name, read_ct, read_mr, write_volume
from boneatlas.io.labels import read_labels, write_labels, write_segmentation
from boneatlas.io.source_identity import SOURCE_KEY, compute_source_identity
from boneatlas.io.transforms import TRANSFORMS_DIRECTORY, write_displacement_field
from boneatlas.registration.transforms.deformation import Deformation
from boneatlas.reports.html import write_report
from boneatlas.workflows.run import Run
from boneatlas.workflows.storage.articulated_atlas import AtlasSource, get_atlas_name, read_articulated_atlas
from boneatlas.workflows.storage.fitted_bones import create_report_rows, write_bone_transforms

FINE_LABELS_FILE = "labels_fine.nii.gz"
WARPED_CT_FILE = "warped_ct.nii.gz"
DEFORMATION_FILE = "deformation.h5"
OUTPUT_NAMES = (
    "labels.nii.gz",
    "labels.csv",
    "labels_fine.labels.csv",
    "report.html",
    FINE_LABELS_FILE,
    WARPED_CT_FILE,
    DEFORMATION_FILE,
    TRANSFORMS_DIRECTORY,
)


@dataclass(frozen=True, eq=False)
class Propagation(HasDiagnostics):
    """The result of `propagate`.

    Attributes:
        labels: The bones that were found, on the grid of the MR, with the label values and names of the CT.
        fine_labels: The same bones in the space of the MR at the resolution of the CT, cropped around them.
        warped_ct: The CT deformed onto the grid of the MR, in Hounsfield units.
        deformation: The dense transform that maps points of the MR to the CT. It is rigid inside each bone.
        bones: Every rigid part of the CT's labels, including those that are not labelled in the MR. Each
            pose maps points of the CT to the MR.
        diagnostics: The findings that the user should check. `warnings` lists their messages.
    """

    labels: LabelMap
    fine_labels: LabelMap
    warped_ct: Volume
    deformation: Deformation
    bones: list[FittedBone]
    diagnostics: list[Diagnostic]


@dataclass(frozen=True, eq=False)
class _CtSegmentation:
    """The labels of the CT. If the atlas made them, also the pose of each bone and the diagnostics."""

    labels: LabelMap
    poses: dict[str, Affine] = field(default_factory=dict)
    diagnostics: Sequence[Diagnostic] = ()


def propagate(
    ct: VolumeSource,
    mr: VolumeSource,
    out: Path | str | None = None,
    *,
    atlas: AtlasSource = None,
    labels: VolumeSource | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Propagation:
    """Segment an MR with the bones of the same patient's CT, and register the CT to it.

    The method is the personalized articulated atlas of Steger, Jung and Wesarg. The two scans may differ in
    origin, field of view and posture.

    Args:
        ct: The CT in Hounsfield units, as a file, a DICOM directory or a `Volume`.
        mr: The MR, of any sequence, in one of the same forms.
        out: The directory for the labels, the warped CT, the transforms, the report and `run.json`. By
            default nothing is written.
        atlas: A trained atlas or its file, which segments the CT and supplies the statistics of the joints.
            The default is the built-in head-and-neck CT atlas.
        labels: A segmentation of the bones in the CT, of any body region. By default the atlas makes one.
        overwrite: Whether an earlier result in `out` is replaced. By default it is an error.
        progress: A callback that receives the current stage and the completed fraction. By default progress
            is not reported.

    Returns:
        The labels and the warped CT in the space of the MR, the deformation, each bone and the diagnostics.

    Raises:
        InputError: An input cannot be read, `labels` lies outside the CT, or an MR atlas is given without
            `labels`.
        OrientationError: The CT matches the atlas only after a rotation by 180 degrees.
        RegistrationError: The atlas's bones are not found in the CT, or the CT's bones not in the MR, or
            the MR is of another patient.
        OutputError: `out` cannot be written, or holds a result and `overwrite` is false.
    """
    trained_atlas = read_articulated_atlas(atlas)
    ct_name, mr_name = get_source_name(ct, "the CT"), get_source_name(mr, "the MR")
    if labels is None and trained_atlas.modality != "ct":
        raise InputError(
            "This atlas was trained on MR and cannot segment a CT. Give a CT atlas, or `labels`."
        )
    personalization, localization = PersonalizationConfig(), LocalizationConfig()
    deformation_config = SkeletonDeformationConfig()
    run = Run("propagate", inputs=(ct, mr, labels, atlas), overwrite=overwrite, progress=progress)
    run.record.settings = {
        "atlas": get_atlas_name(atlas),
        "labels": None if labels is None else Path(get_source_name(labels, "in memory")).name,
    }
    run.record.config = {
        "anatomy": trained_atlas.anatomy,
        "personalization": personalization,
        "localization": localization,
        "deformation": deformation_config,
    }
    with run, threadpool_limits(1):
        output_directory = run.open_directory(out, OUTPUT_NAMES) if out else None
        with run.track_stage("read", "Reading the images", 0.1):
            ct_scan, mr_scan = reorient_to_canonical(read_ct(ct)), read_mr(mr)
            input_grid, mr_scan = mr_scan.grid, reorient_to_canonical(mr_scan)

        with run.track_stage("segment_ct", "Preparing the bones of the CT", 0.45) as stage_progress:
            if labels is None:
                run.record.config["segmentation"] = segmentation_config = SegmentationConfig()
                ct_bones = _segment_ct(trained_atlas, ct_scan, ct_name, segmentation_config, stage_progress)
            else:
                ct_bones = _read_ct_labels(labels, ct_scan.grid, ct_name)

        with run.track_stage("fit", "Finding the bones in the MR", 0.75) as stage_progress:
            parts = split_into_rigid_parts(ct_bones.labels, personalization)
            personalized_atlas = personalize_atlas(parts, trained_atlas, ct_bones.poses, personalization)
            bones, diagnostics = locate_bones_in_mr(
                personalized_atlas,
                [part.value for part in parts],
                ct_scan,
                mr_scan,
                localization,
                stage_progress,
            )
        found_indices = [index for index, bone in enumerate(bones) if bone.state.is_labelled]
        if not found_indices:
            raise RegistrationError(
                f"The bones of {ct_name} were not found in {mr_name}. Check that both scans are of one "
                "patient, show some of the same bones, and are oriented as their headers say."
            )
        run.record.diagnostics = [*ct_bones.diagnostics, *diagnostics]

        with run.track_stage("deform", "Deforming the CT", 0.85):
            found_parts = [parts[index] for index in found_indices]
            poses = np.array([bones[index].pose for index in found_indices])
            core_masks = [part.core_mask for part in found_parts]
            deformation = compute_skeleton_deformation(core_masks, poses, mr_scan.grid, deformation_config)
            posed_masks = [
                Volume(part.full_mask.array, part.full_mask.grid.moved(pose))
                for part, pose in zip(found_parts, poses, strict=True)
            ]
            values, names = [part.value for part in found_parts], ct_bones.labels.names
            fine_grid = create_fine_grid(mr_scan.grid, ct_bones.labels.grid, posed_masks)
            result = Propagation(
                labels=resample(create_label_map(posed_masks, values, names, mr_scan.grid), input_grid),
                fine_labels=create_label_map(posed_masks, values, names, fine_grid),
                warped_ct=resample(_warp_ct(ct_scan, deformation, mr_scan.grid), input_grid),
                deformation=deformation,
                bones=bones,
                diagnostics=run.record.diagnostics,
            )

        if output_directory:
            with run.track_stage("write", "Writing the results", 1.0):
                _write_result(output_directory, mr_scan, result, run.record)
    return result


def _segment_ct(
    atlas: ArticulatedAtlas, ct: Volume, ct_name: str, config: SegmentationConfig, progress: Progress
) -> _CtSegmentation:
    try:
        result = segment_bones(atlas, ct, image_name=ct_name, config=config, progress=progress)
    except RegistrationError as error:
        raise RegistrationError(
            f"The atlas's bones ({', '.join(atlas.names)}) were not found in {ct_name}. For other bones, "
            "give their segmentation in the CT with `labels`, or another `atlas`."
        ) from error
    diagnostics = [replace(entry, message=f"In the CT: {entry.message}") for entry in result.diagnostics]
    return _CtSegmentation(result.labels, {bone.name: bone.pose for bone in result.bones}, diagnostics)


def _read_ct_labels(source: VolumeSource, ct_grid: Grid, ct_name: str) -> _CtSegmentation:
    labels = reorient_to_canonical(read_labels(source))
    check_labels_inside(labels, ct_grid, get_source_name(source, "the label map"), ct_name)
    return _CtSegmentation(labels)


def _warp_ct(ct: Volume, deformation: Deformation, mr_grid: Grid) -> Volume:
    limits = np.iinfo(np.int16)
    hounsfield = deformation.warp_volume(ct, mr_grid, AIR_HU).array.round().clip(limits.min, limits.max)
    return Volume(hounsfield.astype(np.int16), mr_grid)


def _write_result(output_directory: Path, mr: Volume, result: Propagation, record: RunRecord) -> None:
    """Write the images, the transforms and the report, and add the bones to `record`."""
    write_labels(result.labels, output_directory)
    record.results[SOURCE_KEY] = compute_source_identity(mr)
    write_segmentation(result.fine_labels, output_directory / FINE_LABELS_FILE)
    write_volume(result.warped_ct, output_directory / WARPED_CT_FILE)
    control_grid = result.deformation.control_grid
    displacements = result.deformation.moving_positions - control_grid.points()
    write_displacement_field(control_grid, displacements, output_directory / DEFORMATION_FILE)
    record.results["bones"] = write_bone_transforms(result.bones, output_directory, include_unlabelled=False)
    write_report(
        output_directory / "report.html",
        title="Bones propagated from CT to MR",
        image=mr,
        labels=result.labels,
        summary={
            "Quality": result.quality,
            "CT segmentation": record.settings["labels"] or "made by the atlas",
            "Atlas": record.settings["atlas"],
        },
        tables={"Bones": create_report_rows(result.bones)},
        warnings=result.warnings,
    )
