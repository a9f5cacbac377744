"""Register each case's MR to its CT, and write the pairs as a new atlas library.

A pair that cannot be aligned is left out of the new library.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "library",
        type=Path,
        metavar="DIR",
        help="A directory with one subdirectory per case, which contains an MR and a CT.",
    )
    add_output_arguments(parser, "DIR", "The directory of the new library.")


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.align_pairs import align_pairs

    pairs = align_pairs(arguments.library, arguments.out, overwrite=arguments.overwrite, progress=progress)
    aligned_cases = [pair.case for pair in pairs if not pair.failure]
    return CommandOutput(
        details=[
            f"{pair.case}: left out. {pair.failure}" if pair.failure else f"{pair.case}: {pair.score:.2f}"
            for pair in pairs
        ],
        conclusion=f"Aligned {len(aligned_cases)} of {len(pairs)} pairs into {arguments.out}",
        results={
            "aligned": aligned_cases,
            "failures": {pair.case: pair.failure for pair in pairs if pair.failure},
        },
    )
