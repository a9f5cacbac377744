from functools import cache

import pytest

from support.studies import Study


@pytest.fixture(scope="package")
def reference_study(tmp_path_factory):
    """The study as plain NIfTI files."""
    return Study.write_files(tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="package")
def reference_output(reference_study, tmp_path_factory):
    """A function that returns the output path of a command on the reference study. Each command runs once."""
    return cache(lambda command: reference_study.run_command(command, tmp_path_factory.mktemp(command)))
