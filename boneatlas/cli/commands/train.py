"""Train an articulated atlas from cases with labelled bones.

The adapt and propagate commands accept the atlas with --atlas.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.options.articulated import MODALITIES
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cases",
        type=Path,
        metavar="DIR",
        help="A directory with one subdirectory per case, or the TotalSegmentator or VerSe data set as "
        "downloaded.",
    )
    add_output_arguments(parser, "FILE", "The atlas file to write, such as atlas.npz.")
    parser.add_argument(
        "--bones",
        nargs="+",
        default=(),
        metavar="NAME",
        help="The names of the bones to include. By default, every labelled bone is included.",
    )
    parser.add_argument(
        "--modality",
        choices=MODALITIES,
        help="The modality of the images that the atlas will be fitted to. The default is ct, unless the "
        "cases have only MR.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.train import train

    result = train(
        arguments.cases,
        arguments.out,
        bones=arguments.bones,
        modality=arguments.modality,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    case_counts = {bone.name: bone.case_count for bone in result.atlas.bones}
    details = ["Bones (cases): " + ", ".join(f"{name} ({count})" for name, count in case_counts.items())]
    if result.without_image:
        details.append(f"{len(result.without_image)} cases have no image, and gave only shape and posture.")
    return CommandOutput(
        details=details,
        conclusion=f"Wrote the {result.atlas.modality.upper()} atlas {arguments.out}",
        results={
            "modality": result.atlas.modality,
            "case_counts": case_counts,
            "without_image": result.without_image,
        },
        diagnostics=result.diagnostics,
    )
