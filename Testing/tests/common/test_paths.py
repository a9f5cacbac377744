"""File name rules that must not depend on the platform."""

from pathlib import PurePosixPath, PureWindowsPath

import pytest

from boneatlas.common.files.paths import sort_paths


@pytest.mark.parametrize("path_class", [PurePosixPath, PureWindowsPath])
def test_sort_paths_orders_mixed_case_names_by_code_point(path_class):
    paths = map(path_class, ["a-1/ct", "a/ct", "B/ct", "a/Mr"])
    assert [path.as_posix() for path in sort_paths(paths)] == ["B/ct", "a/Mr", "a/ct", "a-1/ct"]
