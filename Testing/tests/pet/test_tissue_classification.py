import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_ct, read_mask, read_mr
from boneatlas.metrics.overlap import compute_dice
from boneatlas.pet.lungs import LungDetectionConfig
from boneatlas.pet.tissue_classification import (
    AIR,
    LUNG,
    SOFT_TISSUE,
    TissueClassificationConfig,
    classify_tissues,
)
from boneatlas.phantom import make_subject
from support.attenuation import (
    FEMUR_CORTEX,
    THIGH_BODY,
    THIGH_GRID,
    THIGH_POINTS,
    create_noisy_mr,
    create_thigh_mr,
)


@pytest.fixture(scope="module")
def phantom():
    return make_subject(3, "whole-body", spacing_mm=(5, 3, 3))


@given(st.floats(-6, 6), st.floats(-500, 500), st.permutations(range(3)))
def test_classify_tissues_is_invariant_to_intensity_scale_and_axis_order(exponent, offset, order):
    mr = create_thigh_mr()
    new_to_old = create_affine_matrix(np.eye(3)[:, order], np.zeros(3))
    permuted = resample(mr, Grid(np.take(THIGH_GRID.shape, order), THIGH_GRID.index_to_world @ new_to_old))
    classes = classify_tissues(permuted.with_array((permuted.array + offset) * 10**exponent)).classes
    assert classes.grid is permuted.grid
    assert np.mean(resample(classes, THIGH_GRID).array != classify_tissues(mr).classes.array) < 1e-4


@pytest.mark.parametrize("noise_sigma", [0, 10])
@pytest.mark.parametrize(
    "box",
    [
        np.s_[:, :, :],
        np.s_[:, :, :62],
        np.s_[:, 55:, :],
        np.s_[:, :58, :64],
        np.s_[:, 35:75, 35:75],
        np.s_[:2, :, :],
    ],
    ids=["whole", "cut at the left", "cut in front", "cut at a corner", "no air", "two planes"],
)
def test_classify_tissues_labels_unsegmented_cortex_as_soft_tissue(box, noise_sigma):
    classes = classify_tissues(create_thigh_mr(noise_sigma).cropped(box)).classes.array
    assert np.mean(classes[FEMUR_CORTEX[box]] == SOFT_TISSUE) > 0.97
    assert compute_dice(classes > 0, THIGH_BODY[box]) > 0.975


def test_classify_tissues_handles_dark_padding_that_cuts_a_bone():
    in_fov = THIGH_POINTS[..., 0] + 0.3 * THIGH_POINTS[..., 1] + 0.2 * THIGH_POINTS[..., 2] < 20
    classes = classify_tissues(Volume((create_thigh_mr().array + 100) * in_fov, THIGH_GRID)).classes.array
    assert np.mean(classes[FEMUR_CORTEX & in_fov] == SOFT_TISSUE) > 0.95
    assert compute_dice(classes > 0, THIGH_BODY & in_fov) > 0.97


def test_classify_tissues_keeps_the_body_outline_under_a_bias_field():
    bias_field = np.exp(THIGH_POINTS[..., 1] / 55)
    assert (
        compute_dice(
            classify_tissues(create_noisy_mr(400 * bias_field * (THIGH_BODY & ~FEMUR_CORTEX))).classes.array
            > 0,
            THIGH_BODY,
        )
        > 0.98
    )


def test_classify_tissues_matches_the_whole_body_phantom(phantom):
    result, expected = classify_tissues(phantom.mr), phantom.tissue_classes().array
    classes = result.classes.array
    assert compute_dice(classes == LUNG, expected == 1) > 0.95
    assert compute_dice(classes > 0, expected > 0) > 0.99
    interior = ~ndimage.maximum_filter(expected == 0, 3)
    assert not (classes[(expected == 3) & interior] == AIR).any()
    lung_base_index = np.flatnonzero((expected == 1).any(axis=(1, 2)))[0] - 1
    assert not (classes[:lung_base_index] == LUNG).any()
    assert not result.diagnostics


def test_classify_tissues_reports_cavities_that_the_config_rejects(phantom):
    config = TissueClassificationConfig(lungs=LungDetectionConfig(min_cross_section_mm2=1e6))
    result = classify_tissues(phantom.mr, config=config)
    assert not (result.classes.array == LUNG).any()
    assert {diagnostic.code for diagnostic in result.diagnostics} == {DiagnosticCode.UNCLASSIFIED_CAVITY}


def test_classify_tissues_finds_truncated_lungs(phantom):
    lung = phantom.tissue_classes().array == 1
    middle, centre = int(np.median(np.nonzero(lung)[0])), lung.shape[2] // 2
    for box in (np.s_[40:middle, :, :], np.s_[middle:, :, :], np.s_[:, :, : centre + 20]):
        assert compute_dice(classify_tissues(phantom.mr.cropped(box)).classes.array == LUNG, lung[box]) > 0.93


@pytest.mark.parametrize(
    ("centre", "radii"),
    [
        ((40, -35, 0), (55, 40, 60)),
        ((0, -45, 0), (130, 30, 30)),
        ((90, 30, 0), (20, 20, 100)),
        ((0, 50, -90), (27, 27, 50)),
    ],
    ids=["stomach", "transverse colon", "descending colon", "rectum"],
)
def test_classify_tissues_labels_bowel_gas_as_soft_tissue(centre, radii):
    grid = Grid.axial((50, 70, 100), (4, 4, 4))
    points = grid.points() - grid.centre
    body = np.hypot(points[..., 0] / 170, points[..., 1] / 110) < 1
    gas = np.linalg.norm((points - centre) / radii, axis=-1) < 1
    result = classify_tissues(create_noisy_mr(400.0 * (body & ~gas), grid))
    assert (result.classes.array[gas] == SOFT_TISSUE).all()
    if gas.sum() * grid.voxel_volume_mm3 / 1000 > 300:
        assert [diagnostic.code for diagnostic in result.diagnostics] == [DiagnosticCode.UNCLASSIFIED_CAVITY]


@pytest.mark.parametrize("name", ["STS_017", "STS_039", "STS_048"])
def test_classify_tissues_labels_real_cortex_at_the_image_border_as_soft_tissue(real_data, name):
    case = real_data / "thigh_mr_ct" / name
    classes = classify_tissues(read_mr(case / "mr.nii.gz")).classes.array
    ct, mask = read_ct(case / "ct.nii.gz").array, read_mask(case / "mask.nii.gz").array
    assert np.mean(classes[(ct > 300) & mask] == SOFT_TISSUE) > 0.995
    assert np.mean(((classes > 0) == (ct > -500))[mask]) > 0.94
    assert not (classes == LUNG).any()


def test_classify_tissues_does_not_label_a_dark_t2_liver_as_lung(real_data):
    [path] = (real_data / "spine_mr").glob("*s19/mr.nii.gz")
    assert not (classify_tissues(read_mr(path)).classes.array == LUNG).any()
