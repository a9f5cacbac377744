"""The extension as a whole: its self-tests, its documented recipes, its installation and its conventions."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import slicer
from host import MODULES

from boneatlas.common.files.tables import read_names
from boneatlas.scene import packages
from support import scenes
from support.data import REPOSITORY
from support.manual import find_code_blocks

SLICER_SIDE = [REPOSITORY / "boneatlas" / "scene", *(REPOSITORY / name for name in MODULES)]
SOURCES = [path for directory in SLICER_SIDE for path in sorted(directory.rglob("*.py"))]


@pytest.mark.usefixtures("empty_scene")
@pytest.mark.parametrize("name", MODULES)
def test_self_test_passes(name):
    getattr(import_module(name), f"{name}Test")().runTest()
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


@pytest.mark.usefixtures("empty_scene", "coarse_samples")
def test_console_recipes_run_as_documented(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "how-to/slicer-console.md"
    console = {"slicer": slicer}
    for _, recipe in find_code_blocks(page):
        exec(compile(recipe, page, "exec"), console)
    for name in ("bones", "voted", "fromScene", "fused", "inCt", "inMr", "withOwnAtlas"):
        assert console[name].GetSegmentation().GetSegmentIdBySegmentName("C3"), name
    assert console["scores"].GetCellText(0, 0) == "All bones"
    assert 0.5 < float(console["scores"].GetCellText(0, 1)) < 1
    assert (tmp_path / "bones.seg.nrrd").is_file()
    assert (tmp_path / "library" / "case-001" / "mr.nrrd").is_file()


@pytest.mark.usefixtures("empty_scene")
def test_segment_matches_a_real_spine_under_a_spline_transform(real_data):
    library = real_data / "spine_mr"
    target, *others = sorted(case.name for case in library.iterdir() if case.is_dir())
    mr = slicer.util.loadVolume(str(library / target / "mr.nii.gz"))
    expected = slicer.util.arrayFromVolume(
        slicer.util.loadLabelVolume(str(library / target / "labels.nii.gz"))
    )
    scenes.set_parent_transform(scenes.add_spline_transform(radius=500), mr)
    result = (
        import_module("BoneAtlasFusion")
        .BoneAtlasFusionLogic()
        .segment(mr, library, exclude=[target, *others[4:]])
    )
    for value, name in read_names(library / "labels.csv").items():
        predicted = scenes.get_segment_mask(result, name, mr)
        assert (
            2 * (predicted & (expected == value)).sum() / (predicted.sum() + (expected == value).sum()) > 0.8
        ), name


def test_read_requirements_matches_the_project_dependencies():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert sorted(map(str, packages.readRequirements())) == sorted(project["dependencies"])


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension")
    fake_class = f"--toolchain={REPOSITORY / 'Testing' / 'host' / 'cmake' / 'Toolchain.cmake'}"
    for arguments in (["-S", REPOSITORY, "-B", "build", fake_class], ["--install", "build", "--prefix", "."]):
        subprocess.run(["cmake", *arguments], cwd=directory, check=True)
    return directory


def test_cmake_installs_every_file_and_registers_the_self_tests(installed):
    def list_files(directory, root):
        paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(root) for path in paths if path.name != "CMakeLists.txt"}

    expected_files = list_files(REPOSITORY / "boneatlas", REPOSITORY).union(
        *(list_files(item, item) for item in SLICER_SIDE[1:])
    )
    assert list_files(installed / "qt-scripted-modules", installed / "qt-scripted-modules") == expected_files
    listing = subprocess.check_output(["ctest", "--show-only=json-v1"], cwd=installed / "build")
    assert {test["name"] for test in json.loads(listing)["tests"]} == {f"py_{name}" for name in MODULES}


def test_installed_modules_import_only_what_slicer_ships(installed, tmp_path):
    script = """
import json, sys, host
for name in host.MODULES:
    host.start().open_panel(name)
from boneatlas.scene.worker import Worker
from boneatlas.scene.job import Job
print(Job(Worker().run(["phantoms", "--out", "phantoms", "--count=1", "--spacing=8"])).wait())
print(json.dumps({name: getattr(module, "__file__", None) for name, module in sys.modules.items()}))
"""
    modules = installed / "qt-scripted-modules"
    loaded = run_in_host(script, modules, tmp_path)
    assert (tmp_path / "phantoms" / "labels.csv").is_file()
    assert all(Path(loaded[name]).is_relative_to(modules) for name in ("boneatlas", *MODULES))
    worker_packages = {item.name.lower() for item in packages.readRequirements()} - {"numpy"}
    assert not {name.lower() for name in loaded} & {*worker_packages, "boneatlas.core"}


def run_in_host(script_text, modules_directory, working_directory):
    """Run a script in a newly started host, and return the JSON value on its last line of output."""
    script = working_directory / "script.py"
    script.write_text(script_text)
    command = [sys.executable, REPOSITORY / "Testing" / "run_in_host.py", "--modules", modules_directory]
    output = subprocess.check_output([*command, script], cwd=working_directory, text=True)
    return json.loads(output.splitlines()[-1])


def test_startup_loads_the_terminology_before_a_module_is_opened(installed, tmp_path):
    script = """
import json
from boneatlas.scene.terminology import CONTEXT
print(json.dumps(slicer.modules.terminologies.logic().GetNumberOfCategoriesInTerminology(CONTEXT)))
"""
    assert run_in_host(script, installed / "qt-scripted-modules", tmp_path) > 0


@pytest.mark.parametrize("name", MODULES)
def test_on_reload_loads_changed_source_files(installed, tmp_path, name):
    modules_directory = shutil.copytree(installed / "qt-scripted-modules", tmp_path / "modules")
    script = f"""
import json, host
from pathlib import Path
from support import scenes
old_panel = host.start().open_panel("{name}")
old_panel.parameters.mr = scenes.add_block_volume("First")
for file, class_name in (("{name}Lib/Widget.py", "{name}Widget"), ("boneatlas/scene/panel.py", "Panel")):
    with Path("modules", file).open("a") as source:
        source.write(f"{{class_name}}.changedIn{{Path(file).stem.title()}} = True")
old_panel.onReload()
panel = slicer.util.getModuleWidget("{name}")
selected_name = panel.ui.mrSelector.currentNode().GetName()
scenes.add_block_volume("Second")
slicer.mrmlScene.RemoveNode(panel.parameters.mr)
changes = [hasattr(panel, "changedInWidget"), hasattr(panel, "changedInPanel")]
print(json.dumps([*changes, selected_name, panel.parameters.mr is None]))
"""
    assert run_in_host(script, modules_directory, tmp_path) == [True, True, "First", True]


@pytest.mark.usefixtures("coarse_samples")
@pytest.mark.parametrize(("index", "name"), list(enumerate(MODULES)))
def test_sample_data_button_generates_the_phantom(open_panel, running_host, name, index):
    panel = open_panel(name)
    slicer.util.selectModule("SampleData")
    source = slicer.modules.sampleDataSources["Bone Atlas"][index]
    assert Path(source.thumbnailFileName).is_file()
    source.customDownloader(source)
    panel.job.wait()
    assert running_host.opened == ["SampleData", name]
    assert panel.ui.mrSelector.currentNode().GetName().startswith("Phantom MR")


def test_extension_metadata_passes_the_index_checks():
    """The extensions index reads CMakeLists.txt as text, so it expands no variable."""
    cmake = (REPOSITORY / "CMakeLists.txt").read_text(encoding="utf-8")
    values = dict(re.findall(r'set\s*\(EXTENSION_(\w+)\s*"([^"]+)"\)', cmake))
    name = re.search(r"project\s*\(\s*(\w+)", cmake)[1]
    entry = json.loads((REPOSITORY / f"{name}.json").read_bytes())
    homepage = entry["scm_url"].removesuffix(".git")
    assert re.fullmatch(r"https://\S+/Slicer\w+", homepage)
    assert values["HOMEPAGE"] == homepage
    image_urls = [values["ICONURL"], *values["SCREENSHOTURLS"].split()]
    assert len(image_urls) == 3
    for url in image_urls:
        assert (REPOSITORY / url.removeprefix(f"{homepage}/raw/{entry['scm_revision']}/")).is_file(), url
    assert "Apache-2.0" in values["DESCRIPTION"]
    assert "CC BY-SA 4.0" in values["DESCRIPTION"]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: os.fspath(path.relative_to(REPOSITORY)))
def test_source_imports_no_test_code_and_translates_only_literals(source):
    """Qt's lupdate can collect only string literals for translation."""
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            assert not {name.split(".")[0] for name in names} & {
                "PySide6",
                "host",
                "pytest",
                "support",
                "threading",
            }
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
            assert isinstance(node.args[0], ast.Constant), f"line {node.lineno}"
