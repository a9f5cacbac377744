"""Fuse aligned label maps, or the warped atlases from the register command.

Label maps are fused into one file. With --target, warped atlases are fused into a result directory like
that of the segment command.
"""

import argparse
from pathlib import Path

from boneatlas.cli import multiatlas
from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.errors import InputError
from boneatlas.common.files.records import RUN_RECORD_FILE
from boneatlas.common.options.fusion import DEFAULT_LABEL_METHOD, DEFAULT_METHOD
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "label_maps",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="The label maps to fuse or, with --target, one directory of warped atlases.",
    )
    parser.add_argument(
        "--target",
        dest="mr",
        type=Path,
        metavar="MR",
        help="The MR to which the warped atlases were registered.",
    )
    add_output_arguments(parser, "PATH", "The fused label map or, with --target, the output directory.")
    multiatlas.add_fusion_arguments(parser, f"{DEFAULT_LABEL_METHOD}, or {DEFAULT_METHOD} with --target")
    multiatlas.add_exclude_argument(parser)
    parser.add_argument(
        "--probability",
        type=Path,
        metavar="FILE",
        help="Also write the probability of bone to FILE. This applies only to label maps.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    return (
        _fuse_warped_atlases(arguments, progress) if arguments.mr else _fuse_label_maps(arguments, progress)
    )


def _fuse_warped_atlases(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    if len(arguments.label_maps) > 1 or arguments.probability:
        raise InputError("With --target, give one directory of warped atlases, and no --probability.")
    from boneatlas.workflows.segment import fuse_registered

    result = fuse_registered(
        arguments.label_maps[0],
        arguments.mr,
        arguments.out,
        **multiatlas.get_segmentation_keywords(arguments),
        progress=progress,
    )
    return multiatlas.summarize_segmentation(result, arguments.out)


def _fuse_label_maps(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    is_warped_library = (arguments.label_maps[0] / RUN_RECORD_FILE).is_file()
    if is_warped_library or arguments.exclude or arguments.review or arguments.kvp:
        raise InputError(
            "A directory of warped atlases, --exclude, --kvp and --review each need --target MR."
        )
    from boneatlas.workflows.fuse_labels import fuse_labels

    fuse_labels(
        arguments.label_maps,
        arguments.out,
        **multiatlas.get_fusion_keywords(arguments),
        probability=arguments.probability,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    input_count = len(arguments.label_maps)
    return CommandOutput(
        conclusion=f"Fused {input_count} label maps into {arguments.out}",
        results={"input_count": input_count},
    )
