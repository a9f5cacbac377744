"""Run a script in the test host, as `Slicer --python-script SCRIPT ARGUMENT...` would."""

import argparse
import runpy
import sys
from pathlib import Path

import host


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=Path, help="The module directory of an installed extension.")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    running_host = host.start(options.modules)
    sys.argv = [str(options.script), *options.arguments]
    console = {name: sys.modules[name] for name in ("ctk", "qt", "slicer", "vtk")}
    console["getNode"] = console["slicer"].util.getNode
    try:
        runpy.run_path(str(options.script), console, run_name="__main__")
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    if any(isinstance(error, BaseException) for error in running_host.errors):
        sys.exit("An exception was raised in a slot or an observer.")


if __name__ == "__main__":
    main()
