"""The package as users install it, run from outside the checkout."""

import os
import subprocess
import sys

import pytest

import boneatlas
from support.cohorts import create_case_images, write_case, write_library
from support.data import REPOSITORY
from support.volumes import assert_volumes_equal


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=REPOSITORY, check=True)


def build_wheel(directory):
    run_uv("build", "--out-dir", directory)
    return next(directory.glob("*.whl"))


def get_git_url(directory):
    return f"git+{REPOSITORY.as_uri()}"


def block_cache_directories(environment_directory):
    """Put a file where each cache directory would be created, which blocks the root user too."""
    package = next(environment_directory.rglob("site-packages/boneatlas"))
    for initializer in package.rglob("__init__.py"):
        (initializer.parent / "__pycache__").touch()
    home = environment_directory / "home"
    home.touch()
    return {"HOME": str(home)}


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_segment_runs_from_a_read_only_installation_and_home(get_requirement, tmp_path):
    environment_directory, temporary_directory = tmp_path / "environment", tmp_path / "temporary"
    temporary_directory.mkdir()
    run_uv("venv", "--python", sys.executable, environment_directory)
    requirement = get_requirement(tmp_path / "dist")
    run_uv("pip", "install", "--no-compile-bytecode", "--python", environment_directory, requirement)
    library = write_library(tmp_path / "library", count=2)
    write_case(tmp_path, mr=create_case_images(2)["mr"])

    subprocess.run(
        [
            environment_directory / "bin/boneatlas",
            "segment",
            "mr.nii.gz",
            "--atlases",
            library,
            "--out",
            "result",
        ],
        cwd=tmp_path,
        env={
            "PATH": os.defpath,
            "TMPDIR": str(temporary_directory),
            **block_cache_directories(environment_directory),
        },
        check=True,
    )

    expected = boneatlas.segment(tmp_path / "mr.nii.gz", library).labels
    assert_volumes_equal(boneatlas.read_labels(tmp_path / "result" / "labels.nii.gz"), expected)
    assert "<h1>" in (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    assert list(temporary_directory.iterdir()) == []
