"""The argument parser, which has a subparser for each module of `boneatlas.cli.commands`."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from boneatlas import __version__
from boneatlas.cli import commands
from boneatlas.cli.console import CONSOLES
from boneatlas.cli.options import parse_positive_integer


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Its namespace also has the command's `run_command` function and its `flags`."""
    parser = argparse.ArgumentParser(prog="boneatlas", description="Segment bone in MR and CT with atlases.")
    parser.add_argument(
        "--version", action="version", version=f"boneatlas {__version__}", help="Print the version and exit."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module_info.name}")
        summary = str(command.__doc__).partition("\n")[0]
        name = module_info.name.replace("_", "-")
        subparser = subparsers.add_parser(name, help=summary, description=command.__doc__)
        command.add_arguments(subparser)
        _add_execution_arguments(subparser)
        subparser.set_defaults(run_command=command.run_command, flags=_map_keywords_to_flags(subparser))
    return parser


def _add_execution_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("execution")
    group.add_argument(
        "--threads",
        type=parse_positive_integer,
        metavar="N",
        help="The maximum number of threads. By default, every core is used.",
    )
    group.add_argument(
        "--progress",
        choices=CONSOLES,
        default="bar",
        help="How to report progress. The default, bar, shows a progress bar in a terminal. With json, "
        "progress, results and errors are written to standard output as one JSON object per line.",
    )
    group.add_argument(
        "--cancel-file",
        type=Path,
        metavar="FILE",
        help="Exit with status 130 as soon as FILE exists or its directory is deleted.",
    )
    group.add_argument(
        "--verbose",
        action="store_true",
        help="Log the stages, timings and decisions of the algorithms to standard error.",
    )


def _map_keywords_to_flags(parser: argparse.ArgumentParser) -> dict[str, str]:
    """Map each argument's `dest`, which is its Python keyword, to its flag or its positional metavar."""
    return {
        action.dest: action.option_strings[-1] if action.option_strings else str(action.metavar)
        for action in parser._actions  # argparse has no public list of a parser's arguments.
    }
