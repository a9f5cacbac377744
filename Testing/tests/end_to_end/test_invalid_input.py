"""Each command rejects invalid input with the file's name and the cause, and writes nothing."""

import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from boneatlas import write_volume
from boneatlas.cli.commands import mumap
from boneatlas.cli.main import main
from support.dicom import write_series
from support.studies import LARGE_TRANSLATION, create_upper_neck_volumes, read_contents

FILE_MESSAGE_BY_DEFECT = {
    "truncated": "is damaged or incomplete",
    "empty": "is damaged or incomplete",
    "flat": "is a 2D image",
    "contrasts": "holds 2 volumes",
    "huge": "more than the limit",
}
SCAN_MESSAGE_BY_DEFECT = FILE_MESSAGE_BY_DEFECT | {"gap": "is missing a slice", "series": "holds 2 volumes"}
MESSAGES_BY_ROLE = {
    "mr": SCAN_MESSAGE_BY_DEFECT | {"swapped": "looks like a CT"},
    "ct": SCAN_MESSAGE_BY_DEFECT | {"swapped": "Hounsfield units", "offset": "Hounsfield units"},
    "labels": FILE_MESSAGE_BY_DEFECT | {"swapped": "is not a label map", "blank": "is an empty label map"},
}
INPUT_ROLES_BY_COMMAND = {
    "segment": ["mr"],
    "register": ["mr"],
    "fuse": ["labels"],
    "mumap": ["ct"],
    "pet-bias": ["ct"],
    "adapt": ["ct"],
    "propagate": ["ct", "mr", "labels"],
}


def write_invalid_input(role, defect, directory):
    volumes, path = create_upper_neck_volumes(0), directory / f"{role}.nii.gz"
    volume = volumes[role]
    int_volume = volume.with_array(volume.array.astype(np.int16))
    if defect == "gap":
        write_series(int_volume, directory / role, planes=[0, 1, 2, 3, 5, 6, 7], modality=role.upper())
    elif defect == "series":
        for series in (1, 2):
            write_series(int_volume, directory / role, planes=range(4), series=series, modality=role.upper())
    elif defect == "contrasts":
        nibabel.save(nibabel.Nifti1Image(np.stack([int_volume.array] * 2, -1), np.eye(4)), path)
    elif defect == "huge":
        header, path = nibabel.Nifti1Header(), directory / f"{role}.nii"
        header.set_data_shape((2000, 2000, 2000))
        path.write_bytes(header.binaryblock + bytes(100))
    else:
        volume_by_defect = {
            "flat": volume.cropped(np.s_[20:21, :, :]),
            "swapped": volumes["ct" if role == "mr" else "mr"],
            "offset": int_volume.with_array(int_volume.array + 1024),
            "blank": int_volume.with_array(int_volume.array * 0),
            "outside": replace(volume, grid=volume.grid.moved(LARGE_TRANSLATION)),
        }
        write_volume(volume_by_defect.get(defect, volume), path)
        path.write_bytes(path.read_bytes()[: {"truncated": path.stat().st_size // 2, "empty": 0}.get(defect)])
    return path if path.exists() else directory / role


@pytest.fixture(scope="module")
def invalid_inputs(tmp_path_factory):
    return {
        role: {
            write_invalid_input(role, defect, tmp_path_factory.mktemp(defect)): expected_message
            for defect, expected_message in messages.items()
        }
        for role, messages in MESSAGES_BY_ROLE.items()
    }


@pytest.fixture
def error_message(capsys):
    def run_failing_command(*arguments):
        assert main(list(map(str, arguments))) == 1
        return capsys.readouterr().err

    return run_failing_command


@pytest.mark.parametrize(
    ("command", "role"), [(c, role) for c, roles in INPUT_ROLES_BY_COMMAND.items() for role in roles]
)
def test_command_rejects_an_invalid_file(
    command, role, reference_study, invalid_inputs, error_message, tmp_path
):
    for path, expected_message in invalid_inputs[role].items():
        message = error_message(*reference_study.create_arguments(command, tmp_path, **{role: path}))
        assert str(path) in message
        assert expected_message in message
        assert list(tmp_path.iterdir()) == []


def test_evaluate_rejects_an_invalid_reference(reference_study, invalid_inputs, error_message):
    for path, expected_message in invalid_inputs["labels"].items():
        message = error_message("evaluate", reference_study.get_path("labels"), path)
        assert str(path) in message
        assert expected_message in message


@pytest.mark.parametrize("command", ["segment", "train", "align"])
@pytest.mark.parametrize(("defect", "expected_message"), [("flat", "is a 2D image"), ("outside", "outside")])
def test_command_rejects_invalid_labels_in_a_library(
    command, defect, expected_message, reference_study, error_message, tmp_path
):
    case = shutil.copytree(reference_study.library / "c", tmp_path / "library" / "c")
    write_invalid_input("labels", defect, case)
    leading_arguments = [reference_study.get_path("mr"), "--atlases"] if command == "segment" else []
    assert expected_message in error_message(
        command, *leading_arguments, case.parent, "--out", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


def test_command_never_replaces_its_own_input(reference_study, reference_output, error_message, tmp_path):
    result = shutil.copytree(reference_output("segment"), tmp_path / "result")
    pseudo_ct, labels, earlier_contents = (
        result / "pseudo_ct.nii.gz",
        result / "labels.nii.gz",
        read_contents(result),
    )
    for arguments in [
        reference_study.create_arguments("pet-bias", tmp_path, ct=pseudo_ct),
        reference_study.create_arguments("propagate", tmp_path, labels=labels),
        reference_study.create_arguments("adapt", tmp_path, ct=pseudo_ct),
        reference_study.create_arguments("segment", tmp_path, mr=result / "probability.nii.gz"),
        ["mumap", pseudo_ct, "--out", pseudo_ct],
        ["fuse", labels, reference_study.get_path("labels"), "--method", "vote", "--out", labels],
    ]:
        assert "is an input" in error_message(*arguments, "--overwrite")
        assert read_contents(result) == earlier_contents


def test_mumap_rejects_interfile_as_input(reference_study, error_message, tmp_path):
    for header in (tmp_path / "mu.hv", tmp_path / "mu.hdr"):
        assert (
            main(["mumap", str(reference_study.get_path("ct")), "--position=HFS", "--out", str(header)]) == 0
        )
        assert "is Interfile" in error_message(
            "mumap", reference_study.get_path("ct"), "--like", header, "--out", tmp_path / "x.nii"
        )


def test_main_explains_a_memory_limit_that_prevents_imports(
    reference_study, error_message, monkeypatch, tmp_path
):
    def fail_to_import(*arguments):
        raise ImportError("libopenblas.so: failed to map segment from shared object")

    monkeypatch.setattr(mumap, "run_command", fail_to_import)
    assert "memory is capped" in error_message(*reference_study.create_arguments("mumap", tmp_path))
