"""Generate a library of phantom subjects.

Each subject has an MR, a CT and a label map of its bones.
"""

import argparse

from boneatlas.cli.options import add_output_arguments, parse_positive_integer
from boneatlas.cli.output import CommandOutput
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(parser, "DIR", "The output directory, which receives one subdirectory per subject.")
    parser.add_argument(
        "--count",
        type=parse_positive_integer,
        default=6,
        metavar="N",
        help="The number of subjects. The default is %(default)s.",
    )
    parser.add_argument(
        "--region",
        default="neck",
        help="The body region: neck, torso or whole-body. The default is %(default)s.",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="S",
        help="The random seed of the first subject. Each further subject uses the next integer. The "
        "default is %(default)s.",
    )
    parser.add_argument(
        "--pose-seed",
        type=int,
        metavar="S",
        help="A separate random seed for the poses, which gives the same subjects in other poses.",
    )
    parser.add_argument(
        "--spacing",
        dest="spacing_mm",
        type=float,
        metavar="MM",
        help="The voxel size in millimetres. Each region has its own default.",
    )
    parser.add_argument(
        "--pet", action="store_true", help="Also write the true PET activity of each subject."
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.phantoms import write_population

    case_directories = write_population(
        arguments.out,
        arguments.count,
        arguments.region,
        arguments.seed,
        spacing_mm=arguments.spacing_mm,
        pose_seed=arguments.pose_seed,
        pet=arguments.pet,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return CommandOutput(
        conclusion=f"Wrote {len(case_directories)} phantom case(s) to {arguments.out}",
        results={"paths": [str(directory) for directory in case_directories]},
    )
