"""Export a result's labels as DICOM SEG, and its pseudo-CT as a DICOM CT series.

The new files belong to the study of the source series, and contain its patient's name and ID.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        type=Path,
        metavar="RESULT_DIR",
        help="The result directory of segment, fuse, adapt or propagate.",
    )
    parser.add_argument(
        "--dicom",
        type=Path,
        required=True,
        metavar="SOURCE_SERIES",
        help="The DICOM series that was segmented, as a directory or a multi-frame file.",
    )
    add_output_arguments(parser, "DIR", "The output directory for the DICOM files.")
    parser.add_argument(
        "--kvp",
        type=int,
        metavar="KV",
        help="The tube voltage in kV to store in the pseudo-CT's header. By default, it is taken from the "
        "result's run.json.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.export import export

    paths = export(
        arguments.results,
        arguments.dicom,
        arguments.out,
        kvp=arguments.kvp,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return CommandOutput(
        details=[f"Wrote {path}" for path in paths],
        conclusion="These files belong to the source's study, and contain its patient's name and ID.",
        results={"paths": [str(path) for path in paths]},
    )
