"""The worker's entry point: `PythonSlicer launch.py PACKAGE_DIRECTORY ARGUMENT...`.

This script sets `sys.path`, because the PythonSlicer launcher overrides the inherited environment.
"""

import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    # The plug-in that this variable loads is built for Slicer's ITK, not for the worker's.
    os.environ.pop("ITK_AUTOLOAD_PATH", None)
    packageDirectory = sys.argv.pop(1)
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    sys.path[:0] = [packageDirectory, str(Path(__file__).parents[2])]
    runpy.run_module("boneatlas", run_name="__main__", alter_sys=True)
