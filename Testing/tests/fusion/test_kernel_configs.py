"""The kernels read their tuning parameters from the configs that `run.json` records."""

import numpy as np
import pytest

from boneatlas import fuse_labels
from boneatlas.fusion.methods.local_staple import LocalStaple, LocalStapleConfig
from boneatlas.fusion.patch_search import PATCH_COUNT, PatchImage, PatchSearchConfig, search_patches
from support.shapes import create_ball, create_label_map


def test_search_patches_weights_identical_patches_by_the_noise_variance():
    image = PatchImage(np.ones((5, 5, 5), np.float32), np.ones(1, np.float32), np.ones(1, np.float32))
    votes, config = np.zeros((5, 5, 5), np.uint8), PatchSearchConfig(noise_variance=0.5)
    sums = search_patches(np.array([[2, 2, 2]]), np.ones(3), image, image, votes, config)
    assert sums[:, 0] == pytest.approx([PATCH_COUNT / 0.5**2, 0])


def test_local_staple_uses_the_prior_pseudocount(monkeypatch):
    label_maps = [create_label_map(create_ball((offset, 0, 0))) for offset in (-4, 0, 3)]
    default = fuse_labels(label_maps, method="l-staple").probability.array
    monkeypatch.setattr(LocalStaple, "config", LocalStapleConfig(prior_pseudocount=1e6))
    assert not np.array_equal(fuse_labels(label_maps, method="l-staple").probability.array, default)
