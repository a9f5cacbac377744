"""Run both modules' self-tests, as the `--python-script` of Slicer or as the script of run_in_host.py."""

from pathlib import Path

import slicer
import slicer.testing

for name in ("BoneAtlasFusion", "ArticulatedAtlas"):
    slicer.testing.runUnitTest(str(Path(slicer.util.modulePath(name)).parent), name)
slicer.util.exit(0)
