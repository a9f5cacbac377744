"""Register a library of atlases to an MR, and write the warped atlases.

The fuse command can then fuse them with any method, without registering them again.
"""

import argparse
from pathlib import Path

from boneatlas.cli import multiatlas
from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "mr", type=Path, metavar="MR", help="The target MR, as an image file or a DICOM directory."
    )
    multiatlas.add_library_arguments(parser)
    add_output_arguments(parser, "DIR", "The output directory for the warped atlases.")
    multiatlas.add_registration_arguments(parser)


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.segment import register

    atlases = register(
        arguments.mr,
        arguments.atlases,
        arguments.out,
        **multiatlas.get_registration_keywords(arguments),
        exclude=arguments.exclude,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    width = max(len(atlas.name) for atlas in atlases)
    return CommandOutput(
        details=[
            f"{atlas.name:<{width}}  score {atlas.score:.2f}"
            + ("" if atlas.used else f"  dropped: {atlas.reason}")
            for atlas in atlases
        ],
        conclusion=f"Wrote the warped atlases to {arguments.out}",
        results={"atlases": atlases},
    )
