import numpy as np

from boneatlas.multiatlas.screening import (
    RegistrationSummary,
    RejectionCode,
    ScreeningConfig,
    find_rejections,
)

MIN_BEST_SCORE = 0.45


def create_summary(score, levels=(1, 2, 3), start=10, valid=np.s_[:], has_folding=False):
    """Return a one-dimensional spine, with 20 points for each of `levels` from the index `start`."""
    labels, valid_mask = np.zeros(200, np.uint8), np.zeros(200, bool)
    labels[start : start + 20 * len(levels)], valid_mask[valid] = np.repeat(levels, 20), True
    return RegistrationSummary(score, has_folding, labels, valid_mask)


def find_codes(*summaries, **config):
    rejections = find_rejections(summaries, MIN_BEST_SCORE, ScreeningConfig(**config))
    return [rejection and rejection.code for rejection in rejections]


def test_find_rejections_keeps_atlases_that_agree():
    summaries = create_summary(0.8), create_summary(0.6, start=12), create_summary(0.7, start=8)
    assert find_codes(*summaries) == [None] * 3


def test_find_rejections_judges_a_score_relative_to_the_best():
    assert find_codes(create_summary(0.85), create_summary(0.46)) == [None, RejectionCode.LOW_SCORE]
    assert find_codes(create_summary(0.5), create_summary(0.46)) == [None, None]
    assert find_codes(create_summary(0.85), create_summary(0.46), min_relative_score=0.5) == [None, None]


def test_find_rejections_rejects_all_when_the_best_score_is_low():
    assert find_codes(create_summary(0.4), create_summary(0.39)) == [RejectionCode.LOW_SCORE] * 2


def test_find_rejections_rejects_the_minority_level_despite_the_best_score():
    codes = find_codes(create_summary(0.9, start=30), create_summary(0.7), create_summary(0.7))
    assert codes == [RejectionCode.LEVEL_MISMATCH, None, None]


def test_find_rejections_keeps_the_better_of_two_that_disagree():
    assert find_codes(create_summary(0.7), create_summary(0.8, start=30)) == [
        RejectionCode.LEVEL_MISMATCH,
        None,
    ]


def test_find_rejections_rejects_displaced_bone_only_inside_the_common_field_of_view():
    consensus = [create_summary(0.8, (1, 1, 1), valid=np.s_[:100])] * 3
    displaced = create_summary(0.7, (1, 1, 1), start=120)
    assert find_codes(*consensus, displaced) == [None, None, None, RejectionCode.CONSENSUS_OUTLIER]
    assert find_codes(*consensus, create_summary(0.7, (1, 1, 1), start=120, valid=np.s_[100:])) == [None] * 4


def test_find_rejections_rejects_a_poor_score_that_no_atlas_confirms():
    consensus = [create_summary(0.8, (1, 1, 1), valid=np.s_[:100])] * 2
    elsewhere = create_summary(0.55, (1, 1, 1), start=120, valid=np.s_[100:])
    assert find_codes(*consensus, elsewhere) == [None, None, RejectionCode.UNCONFIRMED]
    assert find_codes(create_summary(0.5), create_summary(0.33)) == [
        RejectionCode.UNCONFIRMED,
        RejectionCode.LOW_SCORE,
    ]


def test_find_rejections_rejects_folding_and_missing_bone():
    codes = find_codes(
        create_summary(0.8), create_summary(0.8, has_folding=True), create_summary(0.8, valid=np.s_[100:])
    )
    assert codes == [None, RejectionCode.FOLDING, RejectionCode.NO_BONE_IN_TARGET]


def test_find_rejections_prefers_a_credible_registration_to_failed_ones_that_agree():
    codes = find_codes(create_summary(0.55), create_summary(0.42, start=120), create_summary(0.42, start=120))
    assert codes == [None, RejectionCode.CONSENSUS_OUTLIER, RejectionCode.CONSENSUS_OUTLIER]
