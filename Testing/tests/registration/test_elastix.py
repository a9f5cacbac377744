from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.phantom import make_subject
from boneatlas.registration import elastix
from boneatlas.registration.elastix import PAPER, Recipe, register_elastix
from support.volumes import convert_from_itk

SHORT_RECIPE = Recipe(
    pyramid=(2, 1), linear_iterations=(80, 40), spline_iterations=(20, 20), spline_spacings_mm=(160, 100)
)
MINIMAL_RECIPE = Recipe(("Affine",), (2,), (10,), (10,), (120,))


def create_rigid_matrix(degrees, shift):
    return create_affine_matrix(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), np.array(shift))


@pytest.fixture(scope="module")
def subject():
    return make_subject(0, spacing_mm=6)


def test_register_elastix_recovers_a_multimodal_motion_without_output(subject, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    oblique = create_rigid_matrix((15, -10, 20), (40, 0, -30))
    expected_matrix = create_rigid_matrix((4, -3, 5), (900, -400, 250))
    fixed = Volume(subject.ct.array, subject.ct.grid.moved(oblique))
    moving = Volume(subject.mr.array * 1e-4 - 5, fixed.grid.moved(expected_matrix))
    axis_permutation = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    moving = resample(
        moving, Grid(np.roll(moving.grid.shape, 1), moving.grid.index_to_world @ axis_permutation)
    )
    points = register_elastix(fixed, moving, recipe=SHORT_RECIPE).moving_points(fixed.grid)
    errors = np.linalg.norm(points - transform_points(expected_matrix, fixed.grid.points()), axis=-1)
    assert points.dtype == np.float32
    assert errors[subject.labels.array > 0].mean() < 3
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("linear", ["Euler", "Affine"])
def test_elastix_transform_matches_transformix(subject, linear, tmp_path, monkeypatch):
    fixed = Volume(subject.mr.array, subject.mr.grid.moved(create_rigid_matrix((10, -15, 12), (5, 8, -3))))
    moving, start = make_subject(1, spacing_mm=6).mr, create_rigid_matrix((-5, 9, -6), (3, 0, 4))
    stages, run_elastix = [], elastix._run_elastix
    monkeypatch.setattr(
        elastix, "_run_elastix", lambda itk_filter: stages.extend(run_elastix(itk_filter)) or stages
    )
    recipe = replace(MINIMAL_RECIPE, linear_stages=("Translation", linear))
    fixed_to_moving = register_elastix(fixed, moving, recipe=recipe, start=start)

    transformix = sitk.TransformixImageFilter()
    transformix.SetTransformParameterMaps(stages)
    transformix.SetMovingImage(convert_to_itk(moving))
    transformix.SetOutputDirectory(str(tmp_path))
    transformix.LogToConsoleOff()
    transformix.ComputeDeformationFieldOn()
    assert convert_from_itk(transformix.Execute()).grid.matches(fixed.grid)
    expected = fixed.grid.points() + sitk.GetArrayFromImage(transformix.GetDeformationField())
    expected = transform_points(start, expected)
    np.testing.assert_allclose(fixed_to_moving.moving_points(fixed.grid), expected, atol=0.01)
    points = fixed_to_moving.transform_points(fixed.grid.points().reshape(-1, 3))
    np.testing.assert_allclose(points, expected.reshape(-1, 3), atol=0.01)


def test_register_elastix_is_independent_of_threads(subject):
    def compute_points(_):
        return register_elastix(subject.ct, subject.mr, recipe=MINIMAL_RECIPE).moving_points(subject.ct.grid)

    default_thread_count = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    expected = compute_points(0)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default_thread_count + 1)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert all(np.array_equal(points, expected) for points in pool.map(compute_points, range(3)))
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default_thread_count)


@pytest.mark.parametrize("box", [np.s_[:, :, 26:27], np.s_[30:33, :, :], np.s_[20:25, 15:21, 24:28]])
def test_register_elastix_runs_the_paper_schedule_on_thin_volumes(subject, box):
    image = subject.mr.cropped(box)
    recipe = replace(PAPER, linear_iterations=(2,) * 5, spline_iterations=(2,) * 5)
    points = register_elastix(image, image, recipe=recipe).moving_points(image.grid)
    assert np.linalg.norm(points - image.grid.points(), axis=-1).mean() < 15


def test_register_elastix_ignores_voxels_outside_the_masks(subject):
    corrupted = subject.mr.array.copy()
    corrupted[:40] = np.roll(corrupted[:40], 5, axis=2)
    head_mask = Volume(
        np.ones((20, *corrupted.shape[1:]), np.uint8), subject.mr.grid.cropped(np.s_[42:62, :, :])
    )
    recipe = Recipe(linear_stages=("Translation",), spline_spacings_mm=())
    transform = register_elastix(
        subject.mr,
        subject.mr.with_array(corrupted),
        fixed_mask=head_mask,
        moving_mask=head_mask,
        recipe=recipe,
    )
    assert np.linalg.norm(transform.affine[:3, 3]) < 1.5


def test_register_elastix_states_the_cause_of_a_failure(subject):
    with pytest.raises(RegistrationError, match="samples map outside moving image"):
        register_elastix(
            subject.ct, subject.mr, recipe=MINIMAL_RECIPE, start=create_rigid_matrix((0, 0, 0), (2000, 0, 0))
        )
    with pytest.raises(InputError, match="moving image is blank"):
        register_elastix(subject.ct, subject.mr.with_array(np.full(subject.mr.grid.shape, 3.0)))
    with pytest.raises(InputError, match="fixed image's mask covers none"):
        register_elastix(subject.ct, subject.mr, fixed_mask=subject.ct.with_array(subject.ct.array > 9000))
