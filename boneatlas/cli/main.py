"""The entry point, which parses the command line, runs one command and returns its exit status."""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from boneatlas.cli.cancellation import exit_when_file_appears
from boneatlas.cli.console import CONSOLES
from boneatlas.cli.output import CommandOutput
from boneatlas.cli.parser import build_parser
from boneatlas.common.errors import BoneAtlasError, ResourceError
from boneatlas.common.progress import Progress

EXIT_SUCCESS, EXIT_FAILURE, EXIT_INTERRUPTED = 0, 1, 130
GC_ALLOCATION_THRESHOLD = 20_000
THREAD_COUNT_VARIABLES = ("BONEATLAS_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "OPENBLAS_NUM_THREADS")


def run_as_process() -> int:
    """Run `main` with fewer garbage collections.

    With the default settings, traversing the libraries' objects during import and at exit takes a fifth of
    a short job.
    """
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    if arguments.threads:
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, str(arguments.threads)))
    console = CONSOLES[arguments.progress](arguments.flags)
    try:
        if arguments.cancel_file:
            exit_when_file_appears(arguments.cancel_file, EXIT_INTERRUPTED)
        with _log_to_stderr() if arguments.verbose else nullcontext():
            console.report_output(_run_command(arguments, console.report_progress))
    except (BoneAtlasError, OSError) as error:
        console.report_error(error)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        console.report_error(KeyboardInterrupt("Interrupted."))
        return EXIT_INTERRUPTED
    return EXIT_SUCCESS


def _run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    """Run the selected command, and convert a lack of memory or of a library to `ResourceError`."""
    try:
        return arguments.run_command(arguments, progress)
    except MemoryError as error:
        raise ResourceError(
            "Out of memory. Close other programs, use fewer `threads`, or crop the images."
        ) from error
    except ImportError as error:
        raise ResourceError(
            f"A library could not be loaded ({error}). "
            "If the job's memory is capped, raise the limit. Otherwise reinstall boneatlas."
        ) from error


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Send every record of the `boneatlas` loggers to standard error during the block."""
    logger, handler = logging.getLogger("boneatlas"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
