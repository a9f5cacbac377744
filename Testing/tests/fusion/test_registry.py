"""The registry of fusion methods."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from boneatlas import FusionSettings, fuse_labels
from boneatlas.common.options import fusion as fusion_options
from boneatlas.common.options.fusion import (
    FUSION_METHODS,
    LABEL_METHODS,
    METHODS,
    FusionMethod,
    get_fusion_method,
)
from boneatlas.fusion.fuse import fuse_atlases, get_fusion_config
from boneatlas.fusion.methods.local_shape import LocalShapeConfig, LocalShapeWeighting
from support.shapes import create_aligned_atlases, create_ball, create_jittered_bones, create_label_map

UNION_METHOD_SOURCE = """
from boneatlas.fusion.problem import BinaryFusionResult
from boneatlas.fusion.solver import BinaryFusionSolver


class Union(BinaryFusionSolver):
    def solve(self, problem, progress):
        return BinaryFusionResult(score=problem.vote_fraction, probability=problem.vote_fraction)
"""


def test_fuse_labels_runs_method_added_by_one_file_and_one_entry(tmp_path, monkeypatch):
    (tmp_path / "union_method.py").write_text(UNION_METHOD_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    entry = FusionMethod("union", "Union", "Any atlas's bone is bone.", "union_method:Union")
    monkeypatch.setattr(fusion_options, "FUSION_METHODS", [*FUSION_METHODS, entry])
    left, right = create_ball((-9, 0, 0)), create_ball((9, 0, 0))
    label_maps = [create_label_map(left, names={1: "L1"}), create_label_map(2 * right, names={2: "L2"})]

    fusion = fuse_labels(label_maps, method="union")

    np.testing.assert_array_equal(fusion.labels.array, left + 2 * right)
    assert fusion.labels.names == {1: "L1", 2: "L2"}


@pytest.mark.parametrize("method", LABEL_METHODS)
def test_fusion_method_is_local_exactly_if_window_changes_result(method):
    atlases = create_aligned_atlases(create_jittered_bones(0))
    small, large = (
        fuse_atlases(atlases, method, settings=FusionSettings(window_mm)).probability.array
        for window_mm in (4, 30)
    )
    assert np.array_equal(small, large) != get_fusion_method(method).is_local


def test_get_fusion_config_returns_serializable_parameters():
    configs = json.loads(
        json.dumps({method: get_fusion_config(method) for method in METHODS}, default=asdict)
    )
    assert configs["vote"] == {}
    assert configs["l-staple"]["l-staple"]["default_window_mm"] == 30
    assert configs["l-image"]["extrapolation"] == {"max_distance_mm": 15}


def test_get_fusion_config_returns_parameters_that_solver_reads(monkeypatch):
    atlases, config = create_aligned_atlases(create_jittered_bones(0)), LocalShapeConfig(default_window_mm=5)
    expected = fuse_atlases(atlases, "l-shp", settings=FusionSettings(window_mm=5))
    monkeypatch.setattr(LocalShapeWeighting, "config", config)
    assert get_fusion_config("l-shp") == {"l-shp": config}
    np.testing.assert_array_equal(
        fuse_atlases(atlases, "l-shp").probability.array, expected.probability.array
    )
