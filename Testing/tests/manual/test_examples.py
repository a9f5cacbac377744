"""The manual's commands and Python examples run as they are printed."""

import logging
import shlex
import shutil

import pytest

import boneatlas
from boneatlas.cli.main import main
from boneatlas.cli.parser import build_parser
from support.dicom import write_series
from support.manual import PAGES, find_code_blocks

SLICER_PAGES = {"getting-started/installation.md", "how-to/slicer-console.md"}
# These commands need a Dask cluster, or a directory with several series.
PARSED_ONLY_PAGES = {"how-to/cluster.md", "reference/inputs.md"}


def find_commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("boneatlas ")]


def has_examples(page):
    return any(language == "python" or find_commands(text) for language, text in find_code_blocks(page))


def run_examples(page):
    """Run the examples of `page` in order, and return the variables that they define."""
    namespace = {}
    for language, text in find_code_blocks(page):
        if language == "python":
            exec(compile(text, page, "exec"), namespace)
        for arguments in find_commands(text):
            assert main(arguments) == 0, arguments
    return namespace


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Phantoms under the file names that the examples use."""
    directory = tmp_path_factory.mktemp("inputs")
    boneatlas.write_population(directory / "library", count=3, seed=1, spacing_mm=4, pet=True)
    patient = boneatlas.make_subject(0, spacing_mm=4)
    for name in ("mr", "patients/first/mr", "pairs/first/mr", "ct", "pairs/first/ct"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        boneatlas.write_volume(getattr(patient, name[-2:]), directory / f"{name}.nii.gz")
    boneatlas.write_volume(patient.pet(), directory / "pet.nii.gz")
    for name in ("a.nii.gz", "c.seg.nrrd", "ct_bones.seg.nrrd"):
        boneatlas.write_segmentation(patient.labels, directory / name)
    other_posture = boneatlas.make_subject(0, spacing_mm=4, pose_seed=1)
    boneatlas.write_segmentation(other_posture.labels, directory / "b.nii.gz")
    uids = {"StudyInstanceUID": "2.25.1", "FrameOfReferenceUID": "2.25.2"}
    write_series(patient.mr, directory / "mr_series", modality="MR", **uids)
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))
    yield
    logging.getLogger("boneatlas").setLevel(logging.NOTSET)


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if has_examples(page) and page not in SLICER_PAGES | PARSED_ONLY_PAGES]
)
def test_manual_examples_succeed(page):
    namespace = run_examples(page)
    if page == "getting-started/python.md":
        assert namespace["scores"].overall.dice > 0.75
        assert boneatlas.read_labels("bones.seg.nrrd").names == namespace["result"].labels.names


@pytest.mark.parametrize("page", [*sorted(PARSED_ONLY_PAGES), "../README.md"])
def test_build_parser_accepts_documented_commands(page):
    commands = [arguments for _, text in find_code_blocks(page) for arguments in find_commands(text)]
    assert commands
    for arguments in commands:
        assert callable(build_parser().parse_args(arguments).run_command)
