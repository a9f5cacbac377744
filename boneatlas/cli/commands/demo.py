"""Run the methods on generated phantoms.

No input data are needed. Each step is scored against the phantom's reference labels.
"""

import argparse
import tempfile
from pathlib import Path

from boneatlas.cli.options import add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(
        parser,
        "DIR",
        "The output directory. By default, a new temporary directory is created.",
        required=False,
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.demo import demo

    output_directory = arguments.out or Path(tempfile.mkdtemp(prefix="boneatlas-demo-"))
    steps = demo(output_directory, overwrite=arguments.overwrite, progress=progress)
    return CommandOutput(
        details=[f"{step.description}: Dice {step.dice:.3f}\n  {step.report}" for step in steps],
        conclusion="These are phantom figures. Real scans are harder.",
        results={
            "steps": [
                {"description": step.description, "dice": step.dice, "report": str(step.report)}
                for step in steps
            ]
        },
    )
