"""Estimate the error in PET uptake when a pseudo-CT replaces the CT in attenuation correction.

The error is simulated from the two CT images or, with --test-pet, measured between two reconstructions.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_kvp_argument, add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.anatomy import remove_control_characters
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pet", type=Path, metavar="PET", help="The PET that was corrected with the reference CT."
    )
    parser.add_argument(
        "--reference", type=Path, required=True, metavar="CT", help="The reference CT, in HU."
    )
    parser.add_argument(
        "--test",
        type=Path,
        metavar="CT",
        help="The pseudo-CT, in HU. It is required unless --test-pet is given.",
    )
    add_output_arguments(parser, "DIR", "The output directory.")
    parser.add_argument(
        "--test-pet",
        type=Path,
        metavar="PET",
        help="Your own reconstruction with the test attenuation map. With it, nothing is simulated.",
    )
    parser.add_argument(
        "--regions",
        type=Path,
        metavar="FILE",
        help="A label map of additional regions to measure, such as lesions.",
    )
    parser.add_argument(
        "--mask",
        type=Path,
        metavar="FILE",
        help="Measure only where this image is above 0. By default, the whole body is measured.",
    )
    parser.add_argument(
        "--bone-only",
        action="store_true",
        help="Replace the air, lung and soft tissue of the reference CT with those of the pseudo-CT, so "
        "that only bone contributes to the error.",
    )
    add_kvp_argument(parser)
    for role in ("reference", "test"):
        parser.add_argument(
            f"--{role}-kvp", type=int, metavar="KV", help=f"The tube voltage of the {role} CT alone, in kV."
        )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.pet_bias import pet_bias
    from boneatlas.workflows.storage.pet_bias_result import describe_method

    result = pet_bias(
        arguments.pet,
        arguments.out,
        reference=arguments.reference,
        test=arguments.test,
        test_pet=arguments.test_pet,
        regions=arguments.regions,
        mask=arguments.mask,
        bone_only=arguments.bone_only,
        kvp=arguments.kvp,
        reference_kvp=arguments.reference_kvp,
        test_kvp=arguments.test_kvp,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    method = describe_method(simulated=not arguments.test_pet)
    region_lines = [
        f"{remove_control_characters(name)}: mean error {errors.mean_error_percent:+.1f} %, "
        f"mean absolute error {errors.mean_absolute_error_percent:.1f} %"
        for name, errors in [("bone", result.bone), ("body", result.body), *result.regions.items()]
        if errors.voxels
    ]
    return CommandOutput(
        details=[method, *region_lines],
        conclusion=f"Wrote the results to {arguments.out}",
        results={"method": method, "bone": result.bone, "body": result.body, "regions": result.regions},
        diagnostics=result.diagnostics,
    )
