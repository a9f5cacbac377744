"""Threads and their limit."""

import threading

import numpy as np
import pytest
import SimpleITK as sitk

from boneatlas import Grid, Preprocessing, Volume
from boneatlas.common.errors import InputError
from boneatlas.core import parallel
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian, compute_box_sum
from boneatlas.core.parallel import get_thread_count
from boneatlas.core.resampling import resample
from boneatlas.multiatlas.preprocessing import preprocess_mr
from support.volumes import (
    OBLIQUE,
    create_noise,
)


def test_kernels_are_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_VOXELS", 1)
    volume, results = create_noise(OBLIQUE), []
    for thread_count in ("1", "5"):
        monkeypatch.setenv("BONEATLAS_THREADS", thread_count)
        arrays = [apply_gaussian(volume.array, 1.5), compute_box_sum(volume.array, 2)]
        arrays += [
            compute_distance_map(volume.array > 95, OBLIQUE.spacing),
            resample(volume, OBLIQUE.with_spacing(1.1)).array,
        ]
        results.append([array.tobytes() for array in arrays])
    assert results[0] == results[1]


def test_map_in_threads_is_ordered_concurrent_and_not_nested(monkeypatch):
    monkeypatch.setenv("BONEATLAS_THREADS", "3")
    barrier = threading.Barrier(3, timeout=30)

    def wait_and_get_thread_count(item):
        barrier.wait()
        return item, parallel.get_thread_count()

    assert list(parallel.map_in_threads(wait_and_get_thread_count, range(6))) == [
        (item, 1) for item in range(6)
    ]


def test_map_in_threads_stops_after_exception(monkeypatch):
    monkeypatch.setenv("BONEATLAS_THREADS", "2")
    started = []
    with pytest.raises(ZeroDivisionError):
        list(parallel.map_in_threads(lambda item: started.append(item) or 1 / item, range(100)))
    assert len(started) <= 3


@pytest.mark.parametrize("text", ["all", "0", "-1", "1.5"])
def test_get_thread_count_rejects_invalid_environment_variable(monkeypatch, text):
    monkeypatch.setenv("BONEATLAS_THREADS", text)
    with pytest.raises(InputError, match="BONEATLAS_THREADS"):
        get_thread_count()


def test_preprocess_mr_applies_thread_limit_to_itk(monkeypatch, request):
    original_count = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    request.addfinalizer(lambda: sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(original_count))
    monkeypatch.setenv("BONEATLAS_THREADS", str(original_count + 1))
    image = Volume(np.random.default_rng(0).random((6, 6, 6)), Grid.axial((6, 6, 6), (1, 1, 1)))
    preprocess_mr(image, Preprocessing(denoise=True))
    assert sitk.GradientAnisotropicDiffusionImageFilter().GetNumberOfThreads() == original_count + 1
