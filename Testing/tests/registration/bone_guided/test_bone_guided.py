from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from boneatlas.common.errors import InputError
from boneatlas.common.options.registration import METRICS
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.metrics.overlap import compute_dice
from boneatlas.phantom import make_subject
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig
from boneatlas.registration.bone_guided.preparation import compute_image_features, sample_atlas
from boneatlas.registration.bone_guided.register import register_bone_guided
from boneatlas.registration.bone_guided.score import score_deformation, score_transform
from boneatlas.registration.metrics import feature_ncc
from boneatlas.registration.transforms.inversion import invert_transform
from support.phantoms import create_neck_subject
from support.volumes import create_noise, seeds


class DetailSsdMetric:
    """A second metric that shares no code with the default: the SSD of the first channel alone."""

    def compute_similarity(self, target, indices, sample_features):
        values, inside = self.interpolate_detail(target, indices)
        squared_errors = (inside * (values - sample_features[:, 0]) ** 2).sum(1)
        energies = (inside * (values**2 + sample_features[:, 0] ** 2)).sum(1)
        return 1 - squared_errors / (energies + 1e-9), inside.sum(1)

    def compute_gauss_newton_terms(self, target, indices, sample_features):
        values, inside = self.interpolate_detail(target, indices)
        z, y, x = (
            self.interpolate_detail(target, indices + step)[0]
            - self.interpolate_detail(target, indices - step)[0]
            for step in np.eye(3)[:, :, None] / 2
        )
        residuals = values - sample_features[:, 0]
        terms = [z * z, z * y, z * x, y * y, y * x, x * x, residuals * z, residuals * y, residuals * x]
        return 3 * np.stack(terms, axis=1) * inside[:, None]

    def interpolate_detail(self, target, indices):
        inside = ((indices >= -0.5) & (indices < np.array(target.shape[:3])[:, None] - 0.5)).all(axis=1)
        return ndimage.map_coordinates(
            target[..., 0], indices.swapaxes(0, 1), order=1, mode="nearest"
        ), inside


@pytest.fixture(scope="module")
def spine_samples():
    """The cervical spine alone, which has few enough parts to be registered as a whole."""
    subject = create_neck_subject(0)
    values = [value for value, name in subject.labels.names.items() if name in ("C1", "C2", "C3", "C4", "C5")]
    bones = subject.labels.with_array(subject.labels.array * np.isin(subject.labels.array, values))
    return sample_atlas(subject.mr, bones, None)


@pytest.fixture(scope="module")
def whole_bodies():
    atlas, target = (make_subject(seed, "whole-body", 5.0) for seed in (1, 2))
    return atlas, sample_atlas(atlas.mr, atlas.labels, None), target


def compute_rigid_motion_error_mm(spine_samples, seed, config):
    """Register the atlas to a rotated and translated copy of itself, and return the mean error on bone."""
    random, mr = np.random.default_rng(seed), create_neck_subject(0).mr
    rotation = Rotation.from_rotvec(random.uniform(-22, 22, 3), degrees=True).as_matrix()
    translation = random.uniform(-900, 900, 3)
    motion = create_affine_matrix(rotation, mr.grid.centre - rotation @ mr.grid.centre + translation)
    target_grid = mr.grid.moved(create_affine_matrix(np.eye(3), translation))
    target = resample(Volume(mr.array, mr.grid.moved(motion)), target_grid)
    atlas_to_target = register_bone_guided(spine_samples, compute_image_features(target), config)
    points = spine_samples["bone"].points
    errors = atlas_to_target.transform_points(points) - transform_points(motion, points)
    return np.linalg.norm(errors, axis=1).mean()


@settings(max_examples=5)
@given(seeds)
def test_register_bone_guided_recovers_a_rigid_motion(spine_samples, seed):
    assert compute_rigid_motion_error_mm(spine_samples, seed, DEFAULT_CONFIG) < 0.7


def test_register_bone_guided_uses_a_newly_registered_metric(spine_samples, monkeypatch):
    monkeypatch.setitem(METRICS, "detail-ssd", f"{__name__}:DetailSsdMetric")
    monkeypatch.delattr(feature_ncc, "FeatureNccMetric")  # Any use of the default metric now raises.
    assert compute_rigid_motion_error_mm(spine_samples, 0, BoneGuidedConfig(metric="detail-ssd")) < 0.7


def test_register_bone_guided_rejects_an_unknown_metric(spine_samples):
    target = compute_image_features(create_neck_subject(0).mr)
    with pytest.raises(InputError, match=r"no metric 'mse'\. Choose from feature-ncc"):
        register_bone_guided(spine_samples, target, BoneGuidedConfig(metric="mse"))


def test_register_bone_guided_runs_the_stages_of_its_config(spine_samples):
    last_stage = replace(DEFAULT_CONFIG.final_stages[0], control_spacing_mm=17)
    target = compute_image_features(create_neck_subject(1).mr)
    transform = register_bone_guided(spine_samples, target, BoneGuidedConfig(final_stages=(last_stage,)))
    np.testing.assert_allclose(transform.control_grid.spacing, 17)


@pytest.mark.parametrize("box", [np.s_[:40, 36:86, 62:106], np.s_[165:, 33:91, 40:82]], ids=["thigh", "head"])
def test_register_bone_guided_locates_a_small_target_in_a_whole_body(whole_bodies, box):
    atlas, samples, target = whole_bodies
    features, reference = compute_image_features(target.mr.cropped(box)), target.labels.cropped(box)
    atlas_to_target = register_bone_guided(samples, features)
    predicted = invert_transform(atlas_to_target, reference.grid).warp_volume(atlas.labels, reference.grid)
    assert compute_dice(predicted.array > 0, reference.array > 0) > 0.7
    assert score_transform(atlas_to_target, samples, features) > 0.6


def test_register_bone_guided_aligns_each_limb_of_a_whole_body(whole_bodies):
    atlas, samples, target = whole_bodies
    atlas_to_target = register_bone_guided(samples, compute_image_features(target.mr))
    target_to_atlas = invert_transform(atlas_to_target, target.mr.grid)
    assert target_to_atlas.compute_jacobians().min() > 0
    predicted = target_to_atlas.warp_volume(atlas.labels, target.mr.grid).array
    dice_by_bone = {
        name: compute_dice(predicted == value, target.labels.array == value)
        for value, name in target.labels.names.items()
        if name.split()[-1] in ("skull", "humerus", "forearm", "femur", "hip", "T6", "L3")
    }
    assert len(dice_by_bone) == 11
    assert min(dice_by_bone.values()) > 0.6, dice_by_bone


@settings(max_examples=4)
@given(st.floats(1e-3, 1e4), st.floats(-3, 3))
def test_compute_image_features_ignores_gain_and_offset(gain, offset):
    mr = create_neck_subject(0).mr.cropped(np.s_[20:60, 20:60, 40:80])
    scaled_mr = mr.with_array(((mr.array / mr.array.max() + offset) * gain).astype(np.float32))
    actual = compute_image_features(scaled_mr)
    for spacing_mm, expected in compute_image_features(mr).items():
        np.testing.assert_allclose(actual[spacing_mm].array, expected.array, atol=5e-3)


def test_score_deformation_agrees_with_score_transform(spine_samples):
    mr = create_neck_subject(1).mr
    target = compute_image_features(mr)
    atlas_to_target = register_bone_guided(spine_samples, target)
    expected = score_transform(atlas_to_target, spine_samples, target)
    assert expected > 0.7
    actual = score_deformation(invert_transform(atlas_to_target, mr.grid), spine_samples, target)
    assert actual == pytest.approx(expected, abs=0.02)


def test_score_transform_is_low_for_noise(spine_samples):
    noise = compute_image_features(create_noise(create_neck_subject(1).mr.grid))
    assert score_transform(register_bone_guided(spine_samples, noise), spine_samples, noise) < 0.4
