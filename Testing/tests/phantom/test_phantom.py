import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.cli.main import main
from boneatlas.common.errors import InputError
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.datasets.cases import find_cases
from boneatlas.io.images import read_ct, read_mr
from boneatlas.phantom import BONE_NAMES, REGIONS, make_subject
from boneatlas.phantom.solids import (
    compute_signed_distance,
    create_capsule,
    create_elliptic_cylinder,
    mark_as_holes,
)
from boneatlas.phantom.spine import LEVELS
from boneatlas.phantom.tissues import TISSUES, Tissue

VALUE_BY_NAME = {name: value for value, name in BONE_NAMES.items()}
GRID = Grid.axial((30, 40, 50), (2, 1.5, 1.2), (-30, -30, -30))


@pytest.fixture(scope="module")
def neck():
    return make_subject(0)


@pytest.fixture(scope="module")
def body():
    return make_subject(1, "whole-body", spacing_mm=3)


def get_bone_points(subject, name):
    return subject.labels.grid.to_world(np.argwhere(subject.labels.array == VALUE_BY_NAME[name]))


@given(st.tuples(*[st.floats(-15, 15)] * 6), st.floats(2, 10))
def test_compute_signed_distance_of_capsule_matches_line_segment(ends, radius):
    start, end = np.reshape(ends, (2, 3))
    box, distance = compute_signed_distance([create_capsule(start, end, radius)], 1, GRID)
    points = GRID.cropped(box).points()
    axial_fraction = np.clip((points - start) @ (end - start) / max(np.sum((end - start) ** 2), 1e-12), 0, 1)
    expected = np.linalg.norm(points - start - axial_fraction[..., None] * (end - start), axis=-1) - radius
    np.testing.assert_allclose(distance, expected, atol=1e-3)


def test_compute_signed_distance_of_hollow_cylinder_has_analytic_volume():
    solids = [
        create_elliptic_cylinder((0, 0, 1), 20, 12, 24),
        *mark_as_holes(create_capsule((0, 0, -25), (0, 0, 25), 6)),
    ]
    inside = compute_signed_distance(solids, 1, GRID)[1] < 0
    assert inside.sum() * GRID.voxel_volume_mm3 == pytest.approx(np.pi * (20 * 12 - 36) * 24, rel=0.03)


def test_make_subject_is_independent_of_thread_count(neck, monkeypatch):
    monkeypatch.setenv("BONEATLAS_THREADS", "3")
    regenerated = make_subject(0)
    for role in ("mr", "ct", "labels"):
        assert np.array_equal(getattr(regenerated, role).array, getattr(neck, role).array)


@pytest.mark.parametrize("seed", range(6))
def test_make_subject_neck_contains_skull_to_t2_untruncated(seed):
    labels = make_subject(seed, spacing_mm=3).labels
    expected_values = {VALUE_BY_NAME[name] for name in ("skull", "mandible", *LEVELS[:9])}
    on_faces = {int(value) for axis in range(3) for value in np.unique(labels.array.take([0, -1], axis))}
    assert expected_values <= set(labels.names)
    assert not expected_values & on_faces


def test_make_subject_whole_body_has_bones_in_anatomical_positions(body):
    assert REGIONS["whole-body"].shape == (207, 512, 512)
    assert body.labels.names == BONE_NAMES
    heights = [
        get_bone_points(body, name)[:, 2].mean() for name in ("skull", *LEVELS, "sacrum", "left femur")
    ]
    assert heights == sorted(heights, reverse=True)
    assert (
        get_bone_points(body, "left humerus")[:, 0].min()
        > 0
        > get_bone_points(body, "right humerus")[:, 0].max()
    )
    assert get_bone_points(body, "sternum")[:, 1].max() < get_bone_points(body, "T5")[:, 1].min()
    assert (
        len(get_bone_points(body, "C4")) < len(get_bone_points(body, "T7")) < len(get_bone_points(body, "L4"))
    )


def test_make_subject_bones_are_connected_and_inside_body(neck):
    for name in ("skull", "mandible", *LEVELS[:9]):
        components, _ = ndimage.label(neck.labels.array == VALUE_BY_NAME[name], np.ones((3, 3, 3)))
        sizes = np.bincount(components[components > 0])
        assert sizes.max() > 0.99 * sizes.sum(), name
    air, _ = ndimage.label(neck.tissue_classes().array == 0)
    assert (ndimage.binary_dilation(air == air[-1, 0, 0]) & (neck.labels.array > 0)).sum() < 500


def test_make_subject_images_match_labels(neck):
    bone, thresholded = neck.labels.array > 0, neck.ct.array > 140
    assert np.array_equal(neck.tissue_classes().array == 3, bone)
    assert 2 * (bone & thresholded).sum() / (bone.sum() + thresholded.sum()) > 0.8
    order = (Tissue.AIR, Tissue.CORTEX, Tissue.MUSCLE, Tissue.MARROW, Tissue.FAT)
    signals = [np.median(neck.mr.array[neck.tissues.array == TISSUES.index(tissue)]) for tissue in order]
    assert signals == sorted(signals)


def test_make_subject_has_realistic_bladder_uptake_and_lung_volume(body):
    assert np.median(body.pet().array[body.tissues.array == TISSUES.index(Tissue.URINE)]) > 10
    assert 2e6 < (body.tissue_classes().array == 1).sum() * body.ct.grid.voxel_volume_mm3 < 6e6


def test_bone_poses_map_each_bone_between_scans(neck):
    other = make_subject(0, pose_seed=5)
    for name in ("skull", "mandible", "C2", "C6", "left clavicle"):
        motion = other.bone_poses[name] @ np.linalg.inv(neck.bone_poses[name])
        np.testing.assert_allclose(motion[:3, :3] @ motion[:3, :3].T, np.eye(3), atol=1e-9)
        bone = neck.labels.array == VALUE_BY_NAME[name]
        resampled = resample(other.labels, neck.labels.grid.moved(motion)).array
        assert (
            np.mean(resampled[bone] == VALUE_BY_NAME[name])
            > 0.78
            > np.mean(other.labels.array[bone] == VALUE_BY_NAME[name])
        )


@pytest.mark.parametrize(
    "invalid_arguments", [{"region": "knee"}, {"spacing_mm": 0}, {"spacing_mm": np.nan}, {"seed": -1}]
)
def test_make_subject_rejects_invalid_arguments(invalid_arguments):
    with pytest.raises(InputError):
        make_subject(**{"seed": 0} | invalid_arguments)


def test_phantoms_command_writes_library(tmp_path):
    command = [
        "phantoms",
        "--out",
        str(tmp_path / "library"),
        *["--count", "2", "--seed", "3", "--spacing", "6", "--pet"],
    ]
    assert main(command) == 0
    first, second = find_cases(tmp_path / "library")
    expected = make_subject(4, spacing_mm=6)
    assert np.array_equal(read_mr(second.mr).array, expected.mr.array)
    assert read_ct(second.ct).grid.matches(expected.ct.grid)
    assert second.read_labels().names == expected.labels.names
    assert not np.array_equal(first.read_labels().array, expected.labels.array)
    assert first.pet
    assert main(command) == 1
