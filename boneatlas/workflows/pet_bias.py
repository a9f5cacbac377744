"""The error in PET uptake (SUV bias) that an attenuation map causes."""

from dataclasses import replace
from pathlib import Path

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import check_kvp, resolve_kvp
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.field_of_view import restrict_to_fov
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import Volume
from boneatlas.datasets.alignment_checks import check_labels_inside
from boneatlas.io.images import VolumeSource, get_source_name, read_ct, read_mask
from boneatlas.io.labels import read_labels
from boneatlas.io.pet import read_pet
from boneatlas.pet.clipping import restore_clipped_ct
from boneatlas.pet.conversion import compute_mu_map, convert_ct_between_kvps, describe_conversion
from boneatlas.pet.coverage import check_map_coverage, check_pet_coverage
from boneatlas.pet.pseudo_ct import create_reference_pseudo_ct
from boneatlas.pet.simulation import DEFAULT_PET_SIMULATION
from boneatlas.pet.suv_bias import PetBias, SuvBiasEvaluator
from boneatlas.workflows.run import Run
from boneatlas.workflows.storage.pet_bias_result import RESULT_FILES, PetBiasSettings, write_pet_bias_result

# No attenuation map changes the uptake of a whole body by this factor, but Bq/ml instead of SUV does.
MAX_UPTAKE_RATIO = 10


def pet_bias(
    pet: VolumeSource,
    out: Path | str | None = None,
    *,
    reference: VolumeSource,
    test: VolumeSource | None = None,
    test_pet: VolumeSource | None = None,
    regions: VolumeSource | None = None,
    mask: VolumeSource | None = None,
    bone_only: bool = False,
    kvp: int | None = None,
    reference_kvp: int | None = None,
    test_kvp: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> PetBias:
    """Simulate or measure the error in PET uptake when one CT replaces another for attenuation correction.

    The simulation projects `pet` through the attenuation map of `reference`, and reconstructs it by OSEM with
    the map of `reference` and with that of `test`. Each image is a file, a DICOM directory or a `Volume`.

    Args:
        pet: A PET that was corrected with `reference`.
        out: The directory for the tables, the maps and the report. By default nothing is written.
        reference: The true CT, in HU. It also defines bone and the body.
        test: The pseudo-CT, in HU. It is required unless `test_pet` is given.
        test_pet: The same PET, reconstructed elsewhere with the test map. If it is given, it is compared
            with `pet`, and nothing is simulated.
        regions: A label map of additional regions, such as lesions. By default only bone and the body are
            measured.
        mask: An image that is above 0 where errors are measured. By default they are measured everywhere.
        bone_only: Whether the reference takes the air, lung and soft tissue of `test`, so that only bone
            differs. It cannot be combined with `test_pet`.
        kvp: The tube voltage of both CTs, from 70 to 150 kV. By default each has the voltage that it
            states, or else 120. Errors in HU are given at the voltage of `reference`.
        reference_kvp: The tube voltage of `reference` alone. The default is as for `kvp`.
        test_kvp: The tube voltage of `test` alone. The default is as for `kvp`.
        overwrite: Whether an existing result in `out` is replaced.
        progress: A callback that receives the current stage and the fraction that is complete.

    Returns:
        The errors in each region, and the maps of the errors.

    Raises:
        InputError: An image or an option cannot be used, an image lies outside `pet`, a CT is clipped,
            `reference` is truncated, or the two PETs have different units.
        OutputError: `out` cannot be written, or has a result and `overwrite` is false.
    """
    for voltage in (kvp, reference_kvp, test_kvp):
        check_kvp(voltage)
    if test is None and test_pet is None:
        raise InputError("There is nothing to compare. Give a CT as `test`, or a PET as `test_pet`.")
    if bone_only and test_pet is not None:
        raise InputError("`bone_only` applies to a simulation, and `test_pet` replaces it. Leave one out.")
    inputs = (pet, reference, test, test_pet, regions, mask)
    with Run("pet-bias", inputs=inputs, overwrite=overwrite, progress=progress) as run:
        directory = run.open_directory(out, RESULT_FILES) if out else None
        diagnostics = run.record.diagnostics
        with run.track_stage("reading", "Reading the images", 0.1):
            activity, reference_ct = _read_activity(pet), _read_unclipped_ct(reference, "The reference CT")
            reference_kvp = resolve_kvp(reference_kvp or kvp, reference_ct.metadata.kvp)
            reference_name = get_source_name(reference, "the reference CT")
            diagnostics += check_pet_coverage(activity, reference_ct.grid, reference_name)
            if test_pet is None and not bone_only:
                _check_not_truncated(activity, reference_ct, reference_kvp, reference_name)
            conversion = describe_conversion(reference_kvp)
            test_ct = region_labels = valid_mask = None
            if test is not None:
                test_ct = _read_unclipped_ct(test, "The test CT")
                test_kvp = resolve_kvp(test_kvp or kvp, test_ct.metadata.kvp)
                if test_kvp != reference_kvp:
                    test_ct = convert_ct_between_kvps(test_ct, test_kvp, reference_kvp)
                    conversion += f" (reference) and {test_kvp} kVp (test)"
                diagnostics += check_pet_coverage(
                    activity, test_ct.grid, get_source_name(test, "the test CT")
                )
            if regions is not None:
                region_labels = read_labels(regions)
                check_labels_inside(
                    region_labels, activity.grid, get_source_name(regions, "the regions"), "the PET"
                )
            if mask is not None:
                valid_mask = read_mask(mask)
                # A mask is meant to exclude activity, so only the error applies, and not the warning.
                check_pet_coverage(activity, valid_mask.grid, get_source_name(mask, "the mask"))

        with run.track_stage("comparison", "Comparing the PETs", 0.9) as stage_progress:
            if bone_only:
                assert test_ct is not None
                # The new reference has no bone outside the CT, so nothing can be measured there.
                valid_mask = restrict_to_fov(valid_mask, reference_ct.grid)
                reference_ct = create_reference_pseudo_ct(reference_ct, test_ct)
            evaluator = SuvBiasEvaluator(reference_ct, reference_kvp, valid_mask, region_labels)
            run.record.config["suv_bias"] = evaluator.config
            if test_pet is not None:
                bias = _measure_bias(evaluator, activity, test_pet, test_ct)
            else:
                assert test_ct is not None
                run.record.config["pet_simulation"] = DEFAULT_PET_SIMULATION
                [bias] = evaluator.simulate_bias(activity, [test_ct], stage_progress, DEFAULT_PET_SIMULATION)
        diagnostics += _diagnose_empty_regions(bias)
        bias = replace(bias, diagnostics=diagnostics)

        if directory:
            with run.track_stage("writing", "Writing the results", 1):
                settings = PetBiasSettings(
                    simulated=test_pet is None,
                    conversion=conversion,
                    bone_only=bone_only,
                    masked=mask is not None,
                )
                write_pet_bias_result(directory, bias, reference_ct, settings, run.record)
    return bias


def _read_unclipped_ct(source: VolumeSource, default_name: str) -> Volume:
    return restore_clipped_ct(read_ct(source), get_source_name(source, default_name))


def _check_not_truncated(pet: Volume, ct: Volume, kvp: int, name: str) -> None:
    """Raise `InputError` if `ct` lacks part of the body in the planes of `pet` that it covers.

    Each plane is simulated by itself, so the planes beyond the ends of `ct` affect no result.
    """
    pet = reorient_to_canonical(pet)
    mu_map = compute_mu_map(ct, pet.grid, kvp)
    if box := find_bounding_box(mu_map.array > 0):
        planes = (box[0], slice(None), slice(None))
        check_map_coverage(pet.cropped(planes), mu_map.cropped(planes), name)


def _read_activity(source: VolumeSource) -> Volume:
    pet = read_pet(source)
    if not pet.array.any():
        raise InputError(f"{get_source_name(source, 'The PET')} has no activity. Export the PET again.")
    return pet


def _measure_bias(
    evaluator: SuvBiasEvaluator, reference_pet: Volume, test_source: VolumeSource, test_ct: Volume | None
) -> PetBias:
    """Compare two reconstructed PETs, after checking that they overlap and have the same unit."""
    test_pet, test_name = _read_activity(test_source), get_source_name(test_source, "the test PET")
    check_pet_coverage(reference_pet, test_pet.grid, test_name)
    bias = evaluator.measure_bias(reference_pet, test_pet, test_ct)
    ratio = 1 + (bias.body.error_of_mean_percent or 0) / 100
    if not 1 / MAX_UPTAKE_RATIO < ratio < MAX_UPTAKE_RATIO:
        raise InputError(
            f"The uptake in {test_name} is {ratio:.3g} times the reference's. Give both in the same units."
        )
    return bias


def _diagnose_empty_regions(bias: PetBias) -> list[Diagnostic]:
    return [
        Diagnostic(
            DiagnosticCode.REGION_WITHOUT_UPTAKE,
            f"No PET voxel with uptake lies mostly in {name}, so its errors are undefined.",
        )
        for name, errors in [("bone", bias.bone), *bias.regions.items()]
        if not errors.voxels
    ]
