"""Name and segment each bone with an articulated atlas.

By default, the built-in atlas segments the skull, the mandible and the vertebrae C1 to T2 in a head-and-
neck CT.
"""

import argparse
from contextlib import suppress
from pathlib import Path

from boneatlas.cli.options import add_articulated_atlas_argument, add_output_arguments
from boneatlas.cli.output import CommandOutput, summarize_fitted_bones
from boneatlas.common.errors import InputError
from boneatlas.common.options.articulated import STRATEGIES
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "image",
        type=Path,
        metavar="IMAGE",
        help="The image to segment, as an image file or a DICOM directory.",
    )
    add_output_arguments(parser, "DIR", "The output directory.")
    add_articulated_atlas_argument(parser)
    parser.add_argument(
        "--strategy",
        choices=STRATEGIES,
        default="dynamic",
        help="The fitting strategy. The default, dynamic, activates the bones one after another, and plain "
        "fits all of them at once.",
    )
    parser.add_argument(
        "--root",
        metavar="BONE",
        help="The name of the bone to fit first. By default, it is the bone that matches the image best.",
    )
    parser.add_argument(
        "--pin",
        dest="pins",
        type=_parse_pin,
        action="append",
        default=[],
        metavar="NAME=X,Y,Z",
        help="A point inside the bone NAME, in LPS millimetres. A pin corrects a wrong vertebral level. "
        "The option can be repeated for different bones.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.adapt import adapt

    pins = dict(arguments.pins)
    if len(pins) < len(arguments.pins):
        raise InputError("One bone is pinned twice. Give each bone at most once in `pins`.")
    result = adapt(
        arguments.image,
        arguments.out,
        atlas=arguments.atlas,
        strategy=arguments.strategy,
        root=arguments.root,
        pins=pins,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return summarize_fitted_bones(result.bones, result.diagnostics, arguments.out)


def _parse_pin(text: str) -> tuple[str, list[float]]:
    name, _, point = text.rpartition("=")
    with suppress(ValueError):
        x, y, z = map(float, point.split(","))
        if name:
            return name, [x, y, z]
    raise argparse.ArgumentTypeError("must have the form NAME=X,Y,Z, such as C3=2.5,-40,112")
