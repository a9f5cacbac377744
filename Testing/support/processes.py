"""Child Python processes, for tests that change a resource limit or the locale."""

import os
import subprocess
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's locales and resource limits")


def run_python(code, *arguments, **environment):
    """Run `code` with the additional variables `environment`, and return the completed process."""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
