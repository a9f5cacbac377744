import numpy as np
import pytest
from hypothesis import given, settings

from boneatlas.articulated.propagation.mr_intensity import INTENSITY_BIN_COUNT
from boneatlas.articulated.propagation.mutual_information import (
    MutualInformationConfig,
    MutualInformationMetric,
)
from boneatlas.articulated.propagation.sampling import TISSUE_CLASS_COUNT, TissueSamples
from boneatlas.core.affine import transform_points
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.poses import compute_adjoint, create_translation, exp_twist
from boneatlas.core.volume import Volume
from boneatlas.registration.metrics.mutual_information import ParzenConfig
from support.volumes import OBLIQUE, sample_with_scipy, seeds

SAMPLE_COUNT = 4000


def create_metric(seed, **parameters):
    """Return a metric of two groups of samples whose intensity is a non-monotonic function of the tissue."""
    rng, grid = np.random.default_rng(seed), Grid((30, 40, 50), OBLIQUE.index_to_world)
    field = apply_gaussian(rng.standard_normal(grid.shape), 5 / grid.spacing)
    field = (field - field.min()) / np.ptp(field)
    points = grid.to_world(rng.uniform(0.25, 0.75, (SAMPLE_COUNT, 3)) * grid.shape)
    tissue_classes = (sample_with_scipy(Volume(field, grid), points) * 15).astype(np.int64)
    samples = list(map(TissueSamples, np.split(points, 2), np.split(tissue_classes, 2), (1, 1)))
    intensity_bins = Volume((15 + 13 * np.sin(7 * field)).astype(np.float32), grid)
    return MutualInformationMetric(
        samples, intensity_bins, MutualInformationConfig(parzen=ParzenConfig(**parameters))
    )


def test_evaluate_gives_the_mutual_information_of_one_joint_histogram():
    metric = create_metric(
        0, tissue_sigma_bins=0.01, intensity_sigma_bins=0.01, outlier_fraction=1e-9, pseudo_count=1e-9
    )
    poses = create_translation(np.array([[0.0, 0, 0], [2, -1, 1]]))
    joint = np.zeros((TISSUE_CLASS_COUNT, INTENSITY_BIN_COUNT))
    for samples, pose in zip(metric.samples, poses, strict=True):
        intensities = sample_with_scipy(metric.intensity_bins, transform_points(pose, samples.points))
        for tissue_class, intensity in zip(samples.tissue_classes, intensities, strict=True):
            joint[tissue_class] += (
                np.maximum(1 - abs(np.arange(INTENSITY_BIN_COUNT) - intensity), 0) / SAMPLE_COUNT
            )
    independent, is_occupied = np.outer(joint.sum(axis=1), joint.sum(axis=0)), joint > 0
    expected = (joint[is_occupied] * np.log(joint[is_occupied] / independent[is_occupied])).sum()
    metric.update_histogram(metric.compute_histogram([0, 1], poses))
    assert metric.evaluate([0, 1], poses).similarity.mean() == pytest.approx(expected, rel=1e-3)


@settings(max_examples=8)
@given(seeds)
def test_evaluate_gives_the_gradient_of_its_energy(seed):
    metric, pose = create_metric(seed), create_translation(np.array([[2.0, -1.5, 1.8]]))
    metric.update_histogram(metric.compute_histogram([0], np.eye(4)[None]))
    about_centre = compute_adjoint(create_translation(metric.intensity_bins.grid.centre))
    steps = (about_centre @ np.diag([0.005] * 3 + [0.1] * 3 + [0])).T[:6]
    forward, backward = (metric.evaluate([0] * 6, pose @ exp_twist(sign * steps)).energy for sign in (1, -1))
    expected = (forward - backward) / 2
    assert steps @ metric.evaluate([0], pose).gradient[0] == pytest.approx(
        expected, abs=0.2 * abs(expected).max()
    )


def test_create_per_pose_metric_uses_the_histogram_of_each_pose():
    metric, poses = create_metric(0), create_translation(np.array([[0.0, 0, 0], [4, -3, 2]]))
    expected = []
    for pose in poses[:, None]:
        metric.update_histogram(metric.compute_histogram([0], pose))
        expected.append(metric.evaluate([0], pose).energy[0])
    assert metric.create_per_pose_metric().evaluate([0, 0], poses).energy == pytest.approx(expected)
