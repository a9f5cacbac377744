"""A small atlas library in several storage formats, and the command line of every command on it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from boneatlas import Grid, LabelMap, resample, write_segmentation, write_volume
from boneatlas.cli.main import main
from boneatlas.core.affine import create_affine_matrix
from boneatlas.datasets.cases import read_case
from support.dicom import write_series
from support.phantoms import create_neck_subject

# The skull base and the upper neck. The region is small, so that the tests are fast.
UPPER_NECK_BOX = np.s_[35:75, 20:70, 42:84]
UPPER_NECK_BONES = ("C1", "C2", "C3", "C4", "mandible")
PATIENT_IDENTIFIERS = {
    "PatientName": "Private^Person",
    "PatientID": "Private-0042",
    "AccessionNumber": "Private-77",
    "InstitutionName": "Private Clinic",
    "SeriesDescription": "Private series",
    "StudyInstanceUID": "2.25.424242424242",
    "FrameOfReferenceUID": "2.25.424242424243",
}
LARGE_TRANSLATION = create_affine_matrix(np.eye(3), (900, -1400, 2100))
OUTPUT_FILE_BY_COMMAND = {"fuse": "fused.nii.gz", "mumap": "mu.nii.gz", "train": "atlas.npz"}


def create_upper_neck_volumes(seed):
    """Return the `mr`, `ct` and `labels` of a phantom's upper neck."""
    subject = create_neck_subject(seed)
    names = {value: name for value, name in subject.labels.names.items() if name in UPPER_NECK_BONES}
    array = subject.labels.array * np.isin(subject.labels.array, list(names))
    volumes = {"mr": subject.mr, "ct": subject.ct, "labels": LabelMap(array, subject.labels.grid, names)}
    return {role: volume.cropped(UPPER_NECK_BOX) for role, volume in volumes.items()}


def transform_volume(volume, world_transform):
    """Return the same voxels at other world positions."""
    return replace(volume, grid=volume.grid.moved(world_transform))


def permute_axes(volume):
    """Return the same voxels at the same world positions, with the axes permuted and one of them flipped."""
    new_to_old = create_affine_matrix([[0, 0, -1], [1, 0, 0], [0, 1, 0]], (volume.grid.shape[0] - 1, 0, 0))
    return resample(volume, Grid(np.roll(volume.grid.shape, -1), volume.grid.index_to_world @ new_to_old))


def write_case_volumes(directory, extension=".nii.gz", **volume_by_stem):
    """Create a case directory that has these volumes and no table of names, and return it."""
    directory.mkdir(parents=True)
    for stem, volume in volume_by_stem.items():
        write_volume(volume, directory / f"{stem}{extension}")
    return directory


def write_as_nifti(volume, role, directory):
    (write_segmentation if role == "labels" else write_volume)(volume, directory / f"{role}.nii.gz")


def write_nonstandard(volume, role, directory):
    """Write the same voxels on a permuted, left-handed and slightly skewed grid, with other encodings."""
    volume = permute_axes(volume)
    skew = create_affine_matrix([[1, 0.001, 0], [0, 1, 0], [0, 0, 1]], np.zeros(3))
    volume = replace(volume, grid=Grid(volume.grid.shape, volume.grid.index_to_world @ skew))
    array = volume.array.astype(np.float64)
    if role == "labels":
        names = {
            value: "Mandible" if name == "mandible" else f"vertebrae_{name}"
            for value, name in volume.names.items()
        }
        write_segmentation(replace(volume, array=array, names=names), directory / "labels.nii")
    elif role == "ct":
        write_volume(volume.with_array(np.where(array <= -1024, -3024, array)), directory / "CT.NRRD")
    else:
        array[array == array.min()] = np.nan
        write_volume(volume.with_array(array * 1e-4), directory / f"{role}.mha")


def write_as_dicom(volume, role, directory):
    if role == "labels":
        write_segmentation(volume, directory / "labels.seg.nrrd")
    else:
        rounded = volume.with_array(np.rint(volume.array).astype(np.int16))
        write_series(rounded, directory / role, modality=role.upper(), **PATIENT_IDENTIFIERS)
        (directory / role / "notes.txt").write_text("not an image")


def write_as_tilted_dicom(volume, role, directory):
    """Write with a gantry tilt of 18 degrees. Every third slice keeps its voxels."""
    shear = create_affine_matrix([[1, 0, 0], [1 / 3, 1, 0], [0, 0, 1]], (0, -14, 0))
    grid = Grid(np.add(volume.grid.shape, (0, 14, 0)), volume.grid.index_to_world @ shear)
    write_as_dicom(resample(volume, grid, fill=0 if role == "labels" else None), role, directory)


@dataclass(frozen=True)
class Study:
    """One patient and three atlases. `phantom_to_world` maps the phantoms' space to that of the files."""

    directory: Path
    phantom_to_world: np.ndarray

    @classmethod
    def write_files(cls, directory: Path, write_role: Callable = write_as_nifti, phantom_to_world=None):
        phantom_to_world = np.eye(4) if phantom_to_world is None else phantom_to_world
        for seed, case in enumerate(["patient/p", "library/a é", "library/b 骨", "library/c"]):
            (directory / case).mkdir(parents=True)
            for role, volume in create_upper_neck_volumes(seed).items():
                write_role(transform_volume(volume, phantom_to_world), role, directory / case)
        (directory / "library" / ".hidden").mkdir()
        (directory / "library" / "Thumbs.db").write_bytes(b"\0")
        pet = create_neck_subject(0).pet().cropped(UPPER_NECK_BOX)
        write_volume(transform_volume(pet, phantom_to_world), directory / "pet.nrrd")
        return cls(directory, phantom_to_world)

    @property
    def library(self):
        return self.directory / "library"

    def get_path(self, role, case="patient/p"):
        return getattr(read_case(self.directory / case), role)

    def create_arguments(self, command, output_directory, **path_by_role):
        """Return the command line. `path_by_role` replaces the patient's `mr`, `ct` or `labels`."""
        mr, ct, labels = (path_by_role.get(role) or self.get_path(role) for role in ("mr", "ct", "labels"))
        other_ct, other_labels = (self.get_path(role, "library/a é") for role in ("ct", "labels"))
        inputs = {
            "segment": [mr, "--atlases", self.library],
            "register": [mr, "--atlases", self.library],
            "fuse": [labels, other_labels, self.get_path("labels", "library/b 骨"), "--method", "sba"],
            "mumap": [ct],
            "pet-bias": [self.directory / "pet.nrrd", "--reference", ct, "--test", other_ct],
            "adapt": [ct],
            "propagate": [ct, mr, "--labels", labels],
            "train": [self.library],
        }[command]
        return list(map(str, (command, *inputs, "--out", _get_output_path(command, output_directory))))

    def run_command(self, command, output_directory):
        """Run `command`, which must succeed, and return the path of its output."""
        assert main(self.create_arguments(command, output_directory)) == 0
        return _get_output_path(command, output_directory)

    def transform_to_phantom_space(self, volume):
        return transform_volume(volume, np.linalg.inv(self.phantom_to_world))


def read_record(directory):
    return json.loads((directory / "run.json").read_bytes())


def read_contents(directory):
    """Return the bytes of every file below `directory`, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def _get_output_path(command, output_directory):
    return output_directory / OUTPUT_FILE_BY_COMMAND.get(command, "result")
