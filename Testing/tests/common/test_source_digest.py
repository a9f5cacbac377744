"""A change of code invalidates the caches that depend on it, and a change of comments does not."""

import ast
import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from boneatlas.common import source_digest
from boneatlas.common.source_digest import PACKAGE_DIRECTORY, compute_code_digest, find_dependencies
from boneatlas.datasets.cache import get_cache_directory
from boneatlas.workflows.cohort.patient import OTHER_CODE_WARNING
from support.cohorts import create_case_images, read_rows, run_command, write_case, write_library

CALLEE_CODE = """from boneatlas.core.parallel import kernel
FACTOR = {}
@kernel
def scale(x):
    return FACTOR * x + {}
"""
CALLER_CODE = """from boneatlas.core.parallel import kernel
from boneatlas.callee import scale
@kernel
def call_scale(x):
    return scale(x)
"""
MAIN_CODE = "from boneatlas.caller import call_scale as f; print([f(10), len(f.stats.cache_hits)])"


@pytest.fixture
def package_copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.npz")
    return shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "boneatlas", ignore=ignored)


@pytest.fixture
def edit_source(package_copy, monkeypatch):
    """Make the digests read a copy of the package, and return a function that edits a module of it."""

    def clear_digest_caches():
        for member in vars(source_digest).values():
            if hasattr(member, "cache_clear"):
                member.cache_clear()

    def edit(module, transform):
        path = package_copy / Path(import_module(module).__file__).relative_to(PACKAGE_DIRECTORY)
        path.write_text(transform(path.read_text(encoding="utf-8")), encoding="utf-8")
        clear_digest_caches()

    monkeypatch.setattr(source_digest, "PACKAGE_DIRECTORY", package_copy)
    clear_digest_caches()
    yield edit
    clear_digest_caches()


def edit_comments(source):
    return "# A comment.\n\n" + source.replace('"""', '"""Reworded. ', 1) + "\n# Another.\n"


def edit_code(source):
    return source + "\nNEW_CONSTANT = 1\n"


def test_kernel_recompiles_when_a_callee_in_another_file_changes(package_copy):
    def call_kernel(factor, offset):
        (package_copy / "callee.py").write_text(CALLEE_CODE.format(factor, offset))
        environment = os.environ | {"PYTHONPATH": str(package_copy.parent)}
        command = [sys.executable, "-B", "-c", MAIN_CODE]
        return json.loads(subprocess.check_output(command, cwd=package_copy.parent, env=environment))

    (package_copy / "caller.py").write_text(CALLER_CODE)
    assert call_kernel(2, 0) == [20, 0]
    assert call_kernel(2, 0) == [20, 1]
    assert call_kernel(2, 1) == [21, 0]
    assert call_kernel(3, 1) == [31, 0]


def test_find_dependencies_includes_every_import_that_the_parser_finds():
    modules = source_digest._snapshot_sources()
    for module, file in modules.items():
        expected = set()
        for node in ast.walk(ast.parse(file.contents)):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0
                expected |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
        assert expected & modules.keys() <= set(find_dependencies(module)), module


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 'a'", "x = 'b'"),
        ("x = '# a'", "x = '# b'"),
        ("if x:\n    y = 1\n    z = 1", "if x:\n    y = 1\nz = 1"),
        ("f(\n    'a'\n)", "f(\n    'b'\n)"),
    ],
)
def test_compute_code_digest_detects_changes_of_strings_and_indentation(edit_source, first, second):
    digests = set()
    for source in (first, second):
        edit_source(source_digest.__name__, lambda _, source=source: source)
        digests.add(compute_code_digest(source_digest.__name__))
    assert len(digests) == 2


def test_compute_code_digest_invalidates_caches_after_edits_of_code_but_not_comments(
    edit_source, tmp_path, monkeypatch
):
    monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / "cache"))
    library = write_library(tmp_path / "library", count=2)
    write_case(tmp_path / "cohort" / "a", mr=create_case_images(2)["mr"])

    def run_cohort(*options):
        arguments = ("cohort", tmp_path / "cohort", "--atlases", library, "--out", tmp_path / "out")
        assert run_command(*arguments, *options) == 0
        (row,) = read_rows(tmp_path / "out" / "summary.csv")
        entry_count = len(list(get_cache_directory().iterdir()))
        return row["status"], OTHER_CODE_WARNING in row["warnings"], entry_count

    assert run_cohort() == ("segmented", False, 2)
    edit_source("boneatlas.registration.features", edit_comments)
    edit_source("boneatlas.cli.main", edit_code)
    assert run_cohort() == ("kept", False, 2)
    edit_source("boneatlas.fusion.methods.vote", edit_code)
    assert run_cohort() == ("kept", True, 2)
    edit_source("boneatlas.registration.features", edit_code)
    assert run_cohort() == ("kept", True, 4)
    assert run_cohort("--overwrite") == ("segmented", False, 4)


@pytest.mark.parametrize(
    "call",
    [
        "compute_source_digest('boneatlas.multiatlas.prepare')",
        "compute_code_digest('boneatlas.workflows.segment')",
        "compute_package_digest()",
    ],
)
def test_compute_digest_matches_neither_version_after_an_upgrade_in_a_running_process(package_copy, call):
    def compute_digest_after(statement):
        code = f"import boneatlas; boneatlas.InputError; {statement}\n"
        code += f"from boneatlas.common.source_digest import *; print({call})"
        environment = os.environ | {"PYTHONPATH": str(package_copy.parent)}
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, cwd=package_copy.parent, env=environment)

    path = "boneatlas/registration/features.py"
    old_digest = compute_digest_after("pass")
    assert compute_digest_after(f"import os; os.utime('{path}', (0, 0))") == old_digest
    mixed_digest = compute_digest_after(f"open('{path}', 'a').write('NEW_CONSTANT = 1')")
    assert len({old_digest, mixed_digest, compute_digest_after("pass")}) == 3
