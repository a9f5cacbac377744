"""Propagate a patient's bone labels from their CT to their MR.

Each bone is registered to the MR, and a deformation between the two images is interpolated from the bone
transforms.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_articulated_atlas_argument, add_output_arguments
from boneatlas.cli.output import CommandOutput, summarize_fitted_bones
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ct", type=Path, metavar="CT", help="The patient's CT, as an image file or a DICOM directory."
    )
    parser.add_argument(
        "mr",
        type=Path,
        metavar="MR",
        help="The same patient's MR, in any posture. It need not be aligned with the CT.",
    )
    add_output_arguments(parser, "DIR", "The output directory.")
    add_articulated_atlas_argument(parser)
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="Your own segmentation of any bones in the CT. By default, the atlas segments the CT first.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.propagate import propagate

    result = propagate(
        arguments.ct,
        arguments.mr,
        arguments.out,
        atlas=arguments.atlas,
        labels=arguments.labels,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return summarize_fitted_bones(result.bones, result.diagnostics, arguments.out)
