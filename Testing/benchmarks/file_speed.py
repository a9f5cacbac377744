"""Time reading and writing a whole-body phantom CT and label map, against SimpleITK and nibabel."""

import tempfile
import time
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk

from boneatlas.core.itk import convert_to_itk
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_ct, write_volume
from boneatlas.io.labels import read_labels
from boneatlas.phantom import make_subject

SHAPE = (207, 512, 512)


def measure_cpu_seconds(function, repeat_count=2):
    seconds = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return min(seconds)


def print_io_times(name, volume, read, path):
    nifti = nibabel.Nifti1Image(volume.array.T, np.eye(4))
    writers = [
        partial(sitk.WriteImage, convert_to_itk(volume)),
        nifti.to_filename,
        partial(write_volume, volume),
    ]
    readers = [sitk.ReadImage, lambda path: np.asarray(nibabel.load(path).dataobj), read]
    for action, functions in (("Write", writers), ("Read", readers)):
        print(
            f"| {action} {name} |",
            *(f"{measure_cpu_seconds(partial(function, path)):.2f} |" for function in functions),
        )


def main():
    subject = make_subject(0, "whole-body")
    grid = subject.ct.grid.with_spacing(subject.ct.grid.spacing * subject.ct.grid.shape / SHAPE)
    ct = Volume(resample(subject.ct, grid).array.astype(np.int16), grid)
    print("| CPU seconds | SimpleITK | nibabel | boneatlas |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        print_io_times(
            "labels", resample(subject.labels, grid), read_labels, Path(directory, "labels.nii.gz")
        )
        print_io_times("CT", ct, read_ct, Path(directory, "ct.nii.gz"))


if __name__ == "__main__":
    main()
