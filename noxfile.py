"""Test, lint and documentation sessions. `nox` runs both test suites; `nox --list` shows every session."""

import asyncio
import os
import sys
from pathlib import Path

import nox
import rattler

ENGINE_PYTHON = Path(".python-version").read_text(encoding="utf-8").strip()
SLICER_PYTHON = "3.12"
# The wheels of Qt and VTK link to these libraries, which a Linux server or container usually lacks.
LINUX_GRAPHICS_PACKAGES = [
    "dbus",
    "fontconfig",
    "fonts-conda-forge",
    "libegl",
    "libgl",
    "libglib",
    "libxkbcommon",
    "mesalib",
]

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True


@nox.session(name="engine", python=ENGINE_PYTHON)
def test_engine(session: nox.Session) -> None:
    """Test the engine, with the latest release of each library."""
    session.install("--editable", ".[test]")
    session.run("pytest", *session.posargs)


@nox.session(name="slicer", python=False)
def test_slicer_modules(session: nox.Session) -> None:
    """Test the Slicer modules on Slicer's Python, with the oldest numba and numpy that a worker gets."""
    prefix = Path(".nox", "slicer").absolute()
    graphics_packages = LINUX_GRAPHICS_PACKAGES if sys.platform == "linux" else []
    asyncio.run(install_conda_packages([f"python {SLICER_PYTHON}.*", "pip", *graphics_packages], prefix))
    is_windows = sys.platform == "win32"
    python = prefix / ("python.exe" if is_windows else "bin/python")
    packages = ["--upgrade", "--editable=.[test]", "--group=macos-worker"]
    session.run(sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--python={python}", *packages)
    environment = {
        "PATH": os.pathsep.join([str(prefix / ("Scripts" if is_windows else "bin")), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    session.run(python, "-m", "pytest", *(session.posargs or ["Testing/slicer_tests"]), env=environment)


@nox.session(name="install", python=ENGINE_PYTHON, default=False)
def test_installation(session: nox.Session) -> None:
    """Install a wheel, and the last commit by its git URL, and segment with each."""
    session.install(".[test]", "uv")
    session.run("pytest", "Testing/install_tests", *session.posargs)


@nox.session(name="lint", python=ENGINE_PYTHON, default=False)
def run_linters(session: nox.Session) -> None:
    """Check the style, the types, the direction of imports and the declared dependencies."""
    session.install("--editable", ".[test]", "--group=lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
    session.run("deptry", "boneatlas")


@nox.session(name="docs", python=ENGINE_PYTHON, default=False)
def build_manual(session: nox.Session) -> None:
    """Build the manual into build/docs. Any warning, such as a broken link, is an error."""
    session.install("--editable", ".", "--group=docs")
    session.run("sphinx-build", "--fail-on-warning", "--fresh-env", "--quiet", "docs", "build/docs")


async def install_conda_packages(specifications: list[str], prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], specifications, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
