import numpy as np
import pytest
from scipy import ndimage

from boneatlas import Grid, LabelMap, Volume, resample
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.fusion.encoding import encode_atlases
from boneatlas.fusion.fuse import fuse_atlases
from boneatlas.multiatlas.coverage import CoverageConfig, TargetBody
from boneatlas.multiatlas.evidence import AtlasSupport, EvidenceConfig

GRID = Grid.axial((16, 16, 40), (4, 4, 4))
FIRST_BONE, SECOND_BONE = np.s_[6:10, 6:10, 6:10], np.s_[6:10, 6:10, 30:34]


def create_texture(seed):
    return Volume(ndimage.gaussian_filter(np.random.default_rng(seed).random(GRID.shape, "f4"), 0.7), GRID)


def create_atlas(name, bone_box, valid_box, mr):
    labels, valid_mask = np.zeros(GRID.shape, np.uint8), np.zeros(GRID.shape, bool)
    labels[bone_box], valid_mask[valid_box] = 1, True
    return AlignedAtlas(
        name,
        lambda: LabelMap(labels, GRID),
        lambda: Volume(valid_mask, GRID),
        lambda grid: resample(mr, grid),
    )


@pytest.mark.parametrize(("seed", "is_kept"), [(0, True), (1, False)])
def test_remove_unconfirmed_bone_keeps_a_single_atlas_only_where_it_matches(seed, is_kept):
    target = create_texture(0)
    atlases = [create_atlas(name, FIRST_BONE, np.s_[..., :20], create_texture(2)) for name in "ab"]
    atlases.append(create_atlas("single", SECOND_BONE, np.s_[..., 20:], create_texture(seed)))
    fusion = fuse_atlases(atlases, "vote")
    body = TargetBody(target, CoverageConfig())
    support = AtlasSupport(encode_atlases(atlases), fusion, body, EvidenceConfig())
    fusion = support.remove_unconfirmed_bone(fusion)
    assert fusion.labels.array[FIRST_BONE].all()
    assert fusion.labels.array[SECOND_BONE].any() == is_kept
    evidence = support.measure_evidence(fusion)
    assert (evidence.single_atlas_fraction, evidence.poor_match_fraction) == (
        (0.5, 0.5) if is_kept else (0, 1)
    )
