from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from boneatlas.common.errors import InputError
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.multiatlas.preprocessing import PRESETS, Preprocessing, match_histogram, preprocess_mr
from support.volumes import create_noise, generate_grids

GRID = Grid.axial((24, 36, 36), (3, 2, 2))
FAST_PREPROCESSING = replace(PRESETS["paper"], bias_iterations=15, bias_levels=2)
RADIUS = np.linalg.norm(GRID.points() - GRID.centre, axis=-1)
MUSCLE, FAT = RADIUS < 22, (RADIUS > 26) & (RADIUS < 32)
TRUE_INTENSITIES = np.select([RADIUS < 24, RADIUS < 34], [400.0, 900.0])
NOISE = np.random.default_rng(0).normal(0, 10, GRID.shape)
BIAS = np.exp(np.linspace(-0.3, 0.3, GRID.shape[2]))
SCAN = Volume(np.abs(TRUE_INTENSITIES * BIAS + NOISE), GRID)


def compute_muscle_variation(image):
    return image.array[MUSCLE].std() / image.array[MUSCLE].mean()


def test_preprocess_mr_and_match_histogram_return_the_input_without_steps():
    assert preprocess_mr(SCAN, PRESETS["none"]) is SCAN
    assert match_histogram(SCAN, SCAN.with_array(TRUE_INTENSITIES), PRESETS["none"]) is SCAN


def test_preprocess_mr_reduces_noise_and_keeps_contrast():
    result = preprocess_mr(Volume(TRUE_INTENSITIES + NOISE, GRID), Preprocessing(denoise=True)).array
    assert result[MUSCLE].std() < 0.92 * NOISE[MUSCLE].std()
    assert result[FAT].mean() == pytest.approx(900, rel=0.01)


def test_preprocess_mr_denoises_stably_at_a_small_spacing(capfd):
    image = create_noise(Grid.axial((10, 10, 10), (0.05, 0.05, 0.05)))
    assert preprocess_mr(image, Preprocessing(denoise=True)).array.std() < image.array.std()
    assert capfd.readouterr().err == ""


def test_preprocess_mr_corrects_bias_and_keeps_the_scale():
    result = preprocess_mr(SCAN, replace(FAST_PREPROCESSING, denoise=False, bias_iterations=40))
    assert compute_muscle_variation(result) < 0.5 * compute_muscle_variation(SCAN)
    assert result.array[MUSCLE].mean() == pytest.approx(400, rel=0.05)


def test_preprocess_mr_estimates_bias_only_inside_the_mask():
    mask = Volume(np.ones((24, 20, 36), np.uint8), GRID.cropped(np.s_[:, :20, :]))
    corrupted = SCAN.array.copy()
    corrupted[:, 28:] *= 5
    first, second = (
        preprocess_mr(Volume(a, GRID), replace(FAST_PREPROCESSING, denoise=False), mask)
        for a in (SCAN.array, corrupted)
    )
    np.testing.assert_allclose(first.array[:, :20], second.array[:, :20], atol=0.5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e5, 0), (1, -2000), (0.01, 7)])
def test_preprocess_mr_is_invariant_to_scale_and_offset(scale, offset):
    rescaled = SCAN.with_array(SCAN.array * scale + offset)
    expected = preprocess_mr(SCAN, FAST_PREPROCESSING).array
    np.testing.assert_allclose(
        (preprocess_mr(rescaled, FAST_PREPROCESSING).array - offset) / scale, expected, atol=1
    )


def test_match_histogram_inverts_a_change_of_contrast_despite_an_outlier():
    # ITK takes what is brighter than the mean for the body, so it needs air around it.
    scan = np.pad(SCAN.array, 10)
    grid = Grid.axial(scan.shape, GRID.spacing)
    distorted = scan**1.5 / 50 - 300
    distorted[0, 0, 0] = 1e9
    matched = match_histogram(Volume(distorted, grid), Volume(scan, grid), FAST_PREPROCESSING)
    assert np.median(np.abs(matched.array - scan)[np.pad(MUSCLE | FAT, 10)]) < 10


@settings(max_examples=8)
@given(generate_grids(min_length=1))
def test_preprocess_mr_and_match_histogram_stay_finite_on_any_grid(grid):
    image = create_noise(grid)
    result = match_histogram(preprocess_mr(image, FAST_PREPROCESSING), SCAN, FAST_PREPROCESSING)
    assert result.grid is grid
    assert np.isfinite(result.array).all()


@pytest.mark.parametrize(
    "array", [np.full(GRID.shape, 7, np.int16), MUSCLE.astype(np.uint8), (RADIUS < 4) * 9.0]
)
def test_preprocess_mr_and_match_histogram_stay_finite_on_constant_regions(array):
    image = Volume(array, GRID)
    assert np.isfinite(preprocess_mr(image, FAST_PREPROCESSING).array).all()
    assert np.isfinite(match_histogram(image, SCAN, FAST_PREPROCESSING).array).all()
    assert np.isfinite(match_histogram(SCAN, image, FAST_PREPROCESSING).array).all()


@pytest.mark.parametrize(
    "invalid_setting",
    [
        {"time_step": np.nan},
        {"bias_levels": 0},
        {"match_points": 2.5},
        {"histogram_levels": 1},
        {"denoise": "no"},
    ],
)
def test_preprocessing_names_an_invalid_setting(invalid_setting):
    with pytest.raises(InputError, match=next(iter(invalid_setting))):
        Preprocessing(**invalid_setting)
