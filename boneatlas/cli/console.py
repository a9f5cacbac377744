"""The consoles that report a command's progress, output and errors: as text, or as JSON lines."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict

from tqdm import tqdm

from boneatlas.cli.output import CommandOutput
from boneatlas.common.keywords import replace_keywords


class PlainConsole:
    """Prints the output to standard output and errors to standard error, and shows no progress.

    Args:
        flags: The command's flag for each Python keyword that an error or a warning may name.
    """

    def __init__(self, flags: Mapping[str, str]) -> None:
        self._flags = flags

    def report_progress(self, stage: str, fraction: float) -> None:
        pass

    def report_output(self, output: CommandOutput) -> None:
        print(output.format_text(self._flags))

    def report_error(self, error: BaseException) -> None:
        print(f"boneatlas: error: {replace_keywords(str(error), self._flags)}", file=sys.stderr)


class BarConsole(PlainConsole):
    """Adds a progress bar when standard error is a terminal."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__(flags)
        bar_format = "{desc:<28} {percentage:3.0f}% |{bar}| {elapsed} < {remaining}"
        self._bar = tqdm(total=1.0, bar_format=bar_format, leave=False, disable=None, smoothing=0)

    def report_progress(self, stage: str, fraction: float) -> None:
        self._bar.n = min(fraction, 1.0)
        self._bar.set_description_str(stage)

    def report_output(self, output: CommandOutput) -> None:
        self._bar.close()
        super().report_output(output)

    def report_error(self, error: BaseException) -> None:
        self._bar.close()
        super().report_error(error)


class JsonConsole(PlainConsole):
    """Writes one JSON object per line to standard output, in ASCII so that it is valid in every locale.

    The key `event` comes first, and is `progress`, `finished` or `error`. Messages keep their Python
    keywords, which the reading program translates for its own users.
    """

    def report_progress(self, stage: str, fraction: float) -> None:
        self._write_event("progress", stage=stage, fraction=round(fraction, 4))

    def report_output(self, output: CommandOutput) -> None:
        self._write_event(
            "finished",
            message=output.format_text(flags={}),
            results=output.results,
            diagnostics=output.diagnostics,
        )

    def report_error(self, error: BaseException) -> None:
        self._write_event("error", message=str(error), error_class=type(error).__name__)

    def _write_event(self, event: str, **fields: object) -> None:
        sys.stdout.write(json.dumps({"event": event, **fields}, allow_nan=False, default=asdict) + "\n")
        sys.stdout.flush()


CONSOLES = {"bar": BarConsole, "json": JsonConsole, "none": PlainConsole}
