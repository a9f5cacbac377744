"""Each command gives the reference study's result, on the input's own grid, in any storage format."""

import gzip

import numpy as np
import pytest

from boneatlas import Volume, adapt, evaluate, mumap, read_labels, read_volume, resample
from boneatlas.io.images import read_grid
from boneatlas.io.source_identity import SOURCE_KEY, SourceIdentity, compute_source_identity
from support import studies
from support.studies import Study, read_contents, read_record

WRITER_AND_TRANSFORM_BY_FORMAT = {
    "nonstandard": (studies.write_nonstandard, studies.LARGE_TRANSLATION),
    "dicom": (studies.write_as_dicom, studies.LARGE_TRANSLATION),
    "tilted": (studies.write_as_tilted_dicom, None),
}
# The label map that a command writes, and the role of the input whose grid it has.
LABEL_FILE_AND_ROLE_BY_COMMAND = {
    "segment": ("labels.nii.gz", "mr"),
    "register": ("c/labels.nii.gz", "mr"),
    "fuse": ("", "labels"),
    "adapt": ("labels.nii.gz", "ct"),
    "propagate": ("labels.nii.gz", "mr"),
}
# A tilted scan has different voxels, which are interpolated from ones of 3 mm.
MIN_DICE_BY_FORMAT = {"nonstandard": 0.98, "dicom": 0.98, "tilted": 0.8}


@pytest.fixture(scope="module", params=WRITER_AND_TRANSFORM_BY_FORMAT)
def storage_format(request):
    return request.param


@pytest.fixture(scope="module")
def study(storage_format, tmp_path_factory):
    directory = tmp_path_factory.mktemp(storage_format) / "études 研究"
    return Study.write_files(directory, *WRITER_AND_TRANSFORM_BY_FORMAT[storage_format])


@pytest.fixture
def study_output(study, tmp_path):
    """A function that runs a command. The command must not change its inputs or write patient identifiers."""
    input_contents, output_directory = read_contents(study.directory), tmp_path / "結果 é"
    yield lambda command: study.run_command(command, output_directory)
    assert read_contents(study.directory) == input_contents
    for path, data in read_contents(output_directory).items():
        text = gzip.decompress(data) if path.suffix == ".gz" else data
        assert [value for value in studies.PATIENT_IDENTIFIERS.values() if value.encode() in text] == [], path


@pytest.fixture(scope="module")
def reference_adapted_labels(reference_study, reference_output):
    return adapt(reference_study.get_path("ct"), atlas=reference_output("train")).labels


@pytest.mark.parametrize("command", LABEL_FILE_AND_ROLE_BY_COMMAND)
def test_command_gives_the_reference_labels(command, storage_format, study, study_output, reference_output):
    file_name, role = LABEL_FILE_AND_ROLE_BY_COMMAND[command]
    output_path = study_output(command)
    labels = read_labels(output_path / file_name)
    if file_name == "labels.nii.gz":  # The results that `export` accepts.
        identity = SourceIdentity(**read_record(output_path)[SOURCE_KEY])
        scan = read_volume(study.get_path(role))
        assert identity.matches(compute_source_identity(Volume(scan.array, scan.grid)))
        assert not identity.matches(compute_source_identity(Volume(-1.0 * scan.array, scan.grid)))
    expected = read_labels(reference_output(command) / file_name)
    assert labels.grid.matches(read_grid(study.get_path(role)))
    assert set(labels.names.values()) == set(expected.names.values())
    scores = evaluate(study.transform_to_phantom_space(labels), expected)
    assert scores.overall.dice >= MIN_DICE_BY_FORMAT[storage_format]
    assert min(bone.dice for bone in scores.bones.values()) >= MIN_DICE_BY_FORMAT[storage_format] - 0.1


def test_mumap_gives_the_reference_map(study, study_output, reference_study):
    mu_map = read_volume(study_output("mumap"))
    assert mu_map.grid.matches(read_grid(study.get_path("ct")))
    phantom_grid = study.transform_to_phantom_space(mu_map).grid
    reference_ct = resample(read_volume(reference_study.get_path("ct")), phantom_grid, fill=None)
    np.testing.assert_allclose(mu_map.array, mumap(reference_ct).volume.array, atol=0.01)


def test_pet_bias_gives_the_reference_error(storage_format, study_output, reference_output):
    actual, expected = (
        read_record(directory)["bone"]["mean_error_percent"]
        for directory in (study_output("pet-bias"), reference_output("pet-bias"))
    )
    assert actual == pytest.approx(expected, abs=2 if storage_format == "tilted" else 0.1)


def test_train_gives_an_atlas_that_adapts_like_the_reference(
    study_output, reference_study, reference_adapted_labels
):
    labels = adapt(reference_study.get_path("ct"), atlas=study_output("train")).labels
    assert evaluate(labels, reference_adapted_labels).overall.dice >= 0.98
