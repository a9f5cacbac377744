"""Segment the bone in an MR with a library of atlases.

Each atlas is registered to the MR, and their labels are fused. If the atlases have CT images, a pseudo-CT
and an attenuation map are also written.
"""

import argparse
from pathlib import Path

from boneatlas.cli import multiatlas
from boneatlas.cli.commands import cohort
from boneatlas.cli.options import add_output_arguments, add_scheduler_argument
from boneatlas.cli.output import CommandOutput
from boneatlas.common.errors import InputError
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "mr",
        type=Path,
        metavar="MR",
        help="The MR to segment, as an image file or a DICOM directory. A directory with one subdirectory "
        "per patient is processed as by the cohort command.",
    )
    multiatlas.add_library_arguments(parser)
    add_output_arguments(parser, "DIR", "The output directory.")
    multiatlas.add_registration_arguments(parser)
    multiatlas.add_fusion_arguments(parser)
    parser.add_argument(
        "--warped",
        type=Path,
        metavar="DIR",
        help="Also write the warped atlases to DIR, for the fuse command.",
    )
    add_scheduler_argument(parser)


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.cohort.discovery import is_cohort
    from boneatlas.workflows.segment import segment

    if is_cohort(arguments.mr):
        if arguments.warped:
            raise InputError(f"{arguments.mr} contains several patients, and --warped is for one. Omit it.")
        return cohort.run_cohort(arguments.mr, arguments, progress)
    if arguments.scheduler is not None:
        raise InputError(f"{arguments.mr} is not a directory of patients, which --scheduler needs. Omit it.")
    result = segment(
        arguments.mr,
        arguments.atlases,
        arguments.out,
        **multiatlas.get_registration_keywords(arguments),
        **multiatlas.get_segmentation_keywords(arguments),
        warped=arguments.warped,
        progress=progress,
    )
    return multiatlas.summarize_segmentation(result, arguments.out)
