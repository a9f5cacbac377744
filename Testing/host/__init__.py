"""A test double for the Slicer application: slicer-core's real scene and a strict fake of its Qt layer.

`start()` provides `qt`, `ctk`, `slicer.app`, `slicer.mrmlScene` and `slicer.modules`, and loads both modules.
"""

import os
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
MODULES = ("BoneAtlasFusion", "ArticulatedAtlas")
_running_host = None


def start(modules_directory=None):
    """Start the host once. `modules_directory` selects an installed extension instead of the checkout."""
    global _running_host
    if _running_host:
        return _running_host
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    from host.application import Host

    host = _running_host = Host()
    paths = [(modules_directory or REPOSITORY / name) / f"{name}.py" for name in MODULES]
    sys.path[:0] = [str(path.parent) for path in paths]
    host.load_modules(paths)
    return host
