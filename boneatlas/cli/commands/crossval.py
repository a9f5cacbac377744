"""Compare the fusion methods on a library by leave-one-out cross-validation.

Each case in turn is segmented with the other cases as atlases, and is scored against its own labels.
"""

import argparse
from pathlib import Path

from boneatlas.cli import multiatlas
from boneatlas.cli.options import (
    add_kvp_argument,
    add_output_arguments,
    add_scheduler_argument,
    parse_positive_integer,
)
from boneatlas.cli.output import CommandOutput, PartialFailureError
from boneatlas.common.options.crossval import StudyPlan
from boneatlas.common.options.fusion import METHODS
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "library",
        type=Path,
        metavar="DIR",
        help="The atlas library: a directory with one subdirectory per case.",
    )
    add_output_arguments(
        parser,
        "DIR",
        "The output directory for the tables and the report. An unfinished study in it is resumed.",
    )
    multiatlas.add_exclude_argument(parser)
    multiatlas.add_registration_arguments(parser)
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=METHODS,
        help="The fusion methods to compare. By default, all are compared.",
    )
    parser.add_argument(
        "--windows",
        dest="windows_mm",
        nargs="*",
        type=float,
        default=StudyPlan.windows_mm,
        metavar="MM",
        help="The window sizes of the window sweep, in millimetres. Give no value to skip the sweep. The "
        "default is %(default)s.",
    )
    parser.add_argument(
        "--atlas-counts",
        nargs="*",
        type=parse_positive_integer,
        default=StudyPlan.atlas_counts,
        metavar="N",
        help="The numbers of atlases in the atlas count sweep. Give no value to skip the sweep. The "
        "default is %(default)s.",
    )
    parser.add_argument(
        "--sweep-targets",
        type=parse_positive_integer,
        default=StudyPlan.sweep_targets,
        metavar="N",
        help="The number of target cases that the sweeps use. The default is %(default)s.",
    )
    parser.add_argument("--no-pet", action="store_true", help="Skip the simulation of PET errors.")
    add_kvp_argument(parser)
    add_scheduler_argument(parser)


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.crossval.result import group_by_method, summarize_measure
    from boneatlas.workflows.crossval.study import crossval

    plan = StudyPlan(
        methods=arguments.methods,
        windows_mm=arguments.windows_mm,
        atlas_counts=arguments.atlas_counts,
        sweep_targets=arguments.sweep_targets,
        pet=not arguments.no_pet,
        kvp=arguments.kvp,
    )
    study = crossval(
        arguments.library,
        arguments.out,
        plan=plan,
        **multiatlas.get_registration_keywords(arguments),
        exclude=arguments.exclude,
        scheduler=arguments.scheduler,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    conclusion = f"Scored {len(study.scores)} targets. Wrote the study to {arguments.out}"
    if study.failures:
        heading = f"{len(study.failures)} of {len(study.cases)} cases failed."
        output = CommandOutput(
            details=[heading],
            conclusion=conclusion,
            results={},
            diagnostics=study.diagnostics,
        )
        raise PartialFailureError(output.format_text(flags={}))
    mean_dice = {
        method: summarize_measure(rows, "dice").mean
        for method, rows in group_by_method(study.list_accuracy_rows()).items()
    }
    return CommandOutput(
        details=[f"{method:9} Dice {dice or 0:.3f}" for method, dice in mean_dice.items()],
        conclusion=conclusion,
        results={"target_count": len(study.scores), "mean_dice": mean_dice},
        diagnostics=study.diagnostics,
    )
