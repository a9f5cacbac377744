import numpy as np
import pytest

from boneatlas.common.errors import InputError
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.metrics.overlap import compute_dice
from boneatlas.pet.conversion import convert_hu_to_mu
from boneatlas.pet.pseudo_ct import create_attenuation_maps, create_reference_pseudo_ct
from support.attenuation import (
    FEMUR_AXIS_DISTANCE_MM,
    FEMUR_CORTEX,
    THIGH_BODY,
    THIGH_GRID,
    THIGH_POINTS,
    create_thigh_mr,
)


def create_fusion_result(bone, hu=None):
    labels = LabelMap(bone.astype(np.uint8), THIGH_GRID, {1: "bone"})
    return FusionResult(
        labels, Volume(bone, THIGH_GRID), {}, None if hu is None else Volume(hu * bone, THIGH_GRID)
    )


def test_create_attenuation_maps_combines_tissue_classes_with_continuous_bone():
    hu = np.broadcast_to(np.linspace(300, 1440, 20)[:, None, None], THIGH_GRID.shape)
    bone_in_air = np.hypot(THIGH_POINTS[..., 0] - 70, THIGH_POINTS[..., 1] - 70) < 6
    maps = create_attenuation_maps(
        create_thigh_mr(), create_fusion_result(FEMUR_CORTEX | bone_in_air, hu), kvp=100
    )
    ct, mu = maps.pseudo_ct.array, maps.mu_map.array
    assert (ct.dtype, mu.dtype) == (np.int16, np.float32)
    assert np.array_equal(ct[FEMUR_CORTEX], np.rint(hu[FEMUR_CORTEX]))
    assert mu[FEMUR_CORTEX] == pytest.approx(4.43e-5 * (hu[FEMUR_CORTEX] + 1000) + 5.44e-2)
    assert np.unique(mu[~FEMUR_CORTEX]) == pytest.approx([0, 0.098])
    assert convert_hu_to_mu(ct, 100) == pytest.approx(mu, abs=2e-5)
    assert compute_dice(mu > 0, THIGH_BODY) > 0.985
    assert not mu[bone_in_air].any()


def test_create_attenuation_maps_rejects_an_unknown_tube_voltage():
    with pytest.raises(InputError, match="40 kVp"):
        create_attenuation_maps(create_thigh_mr(), create_fusion_result(FEMUR_CORTEX, 900), kvp=40)


def test_create_attenuation_maps_requires_bone_hu():
    with pytest.raises(InputError, match="No atlas has a CT"):
        create_attenuation_maps(create_thigh_mr(), create_fusion_result(FEMUR_CORTEX))


def test_create_reference_pseudo_ct_replaces_only_bone():
    fusion = create_fusion_result(FEMUR_AXIS_DISTANCE_MM < 5, 500)
    pseudo_ct = create_attenuation_maps(create_thigh_mr(), fusion).pseudo_ct
    ct = Volume(np.where(FEMUR_CORTEX, 1200, -80), THIGH_GRID)
    expected = np.where(FEMUR_CORTEX, 1200, np.minimum(pseudo_ct.array, 21))
    assert np.array_equal(create_reference_pseudo_ct(ct, pseudo_ct).array, expected)
