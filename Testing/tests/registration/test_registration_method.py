from dataclasses import is_dataclass

import numpy as np
import pytest

from boneatlas.common.errors import InputError
from boneatlas.common.options.registration import REGISTRATION_METHODS
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.volume import Volume
from boneatlas.phantom import make_subject
from boneatlas.registration.bone_guided.preparation import compute_image_features, sample_atlas
from boneatlas.registration.method import FixedTarget, MovingAtlas, create_registration_method


@pytest.fixture(scope="module")
def subject():
    return make_subject(0, spacing_mm=5)


@pytest.fixture(scope="module")
def atlas(subject):
    valid_mask = subject.mr.with_array(np.ones(subject.mr.grid.shape, bool))
    samples = sample_atlas(subject.mr, subject.labels, valid_mask)
    return MovingAtlas(lambda: samples, lambda: subject.mr, lambda: valid_mask)


@pytest.mark.parametrize("entry", REGISTRATION_METHODS.values(), ids=REGISTRATION_METHODS)
def test_register_atlas_returns_the_map_from_target_to_atlas(entry, subject, atlas):
    translation = np.array([40.0, -25, 60])
    image = Volume(subject.mr.array, subject.mr.grid.moved(create_affine_matrix(np.eye(3), translation)))
    method = create_registration_method(entry.name)
    result = method.register_atlas(atlas, FixedTarget(image, compute_image_features(image)))
    expected = atlas.load_samples()["bone"].points
    actual = result.target_to_atlas.transform_points(expected + translation)
    assert np.linalg.norm(actual - expected, axis=1).mean() < 1.5
    assert result.score > entry.min_best_score
    assert result.failure is None
    assert is_dataclass(method.config)


def test_register_atlas_returns_a_failure_of_elastix(subject, atlas):
    blank = subject.mr.with_array(np.zeros_like(subject.mr.array))
    result = create_registration_method("elastix").register_atlas(atlas, FixedTarget(blank, {}))
    assert (result.target_to_atlas, result.score) == (None, 0)
    assert "fixed image is blank" in result.failure


def test_create_registration_method_rejects_an_unknown_name():
    with pytest.raises(InputError, match=r"no registration 'demons'\. Choose from bone, elastix"):
        create_registration_method("demons")
