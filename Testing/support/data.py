"""The directories of the repository, of the recorded fixtures and of the real images."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "Testing" / "fixtures"
DATA = Path(os.environ.get("BONEATLAS_DATA", REPOSITORY.parent / "shared" / "data"))


def is_held_out(case_directory):
    """Every third case of a real set, in order of name, is kept out of tuning and used for reporting."""
    names = sorted(path.name for path in case_directory.parent.iterdir() if path.is_dir())
    return names.index(case_directory.name) % 3 == 1
