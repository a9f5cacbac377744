import numpy as np
import pytest

from boneatlas.articulated.fitting.assessment import (
    AssessmentConfig,
    BoneMeasurements,
    assess_bones,
    compute_level_confidence,
)
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, Severity
from support.block_bones import create_block_atlas

NOT_FOUND = DiagnosticCode.BONE_NOT_FOUND
AMBIGUOUS = DiagnosticCode.AMBIGUOUS_LEVEL
POOR_MATCH = DiagnosticCode.POOR_BONE_MATCH
PERFECT_MEASUREMENTS = {
    "is_found": True,
    "fraction_in_fov": 1.0,
    "match_quality": 1.0,
    "level_confidence": 1.0,
    "is_cut": False,
    "is_inferred": False,
}


def assess_with_changed_second_bone(changes):
    arrays = {
        key: np.array([value, changes.get(key, value), value]) for key, value in PERFECT_MEASUREMENTS.items()
    }
    return assess_bones(
        create_block_atlas(),
        [4, 5, 6],
        BoneMeasurements(np.tile(np.eye(4), (3, 1, 1)), **arrays),
        dict.fromkeys((NOT_FOUND, AMBIGUOUS, POOR_MATCH), "Check {}."),
        AssessmentConfig(),
    )


@pytest.mark.parametrize(
    ("changes", "expected_state", "expected_confidence", "expected_codes"),
    [
        ({}, "whole", 1, []),
        ({"fraction_in_fov": 0.9}, "partial", 1, []),
        ({"is_cut": True}, "partial", 1, []),
        ({"is_found": False}, "failed", 0, [NOT_FOUND]),
        ({"is_found": False, "fraction_in_fov": 0.2}, "outside", 0, []),
        ({"match_quality": 0.55, "level_confidence": 0.85}, "whole", 0.4675, [POOR_MATCH]),
        ({"match_quality": 0.4, "fraction_in_fov": 0.2}, "partial", 0.4, []),
        ({"match_quality": 0.7, "level_confidence": 0.6}, "whole", 0.42, [AMBIGUOUS]),
        ({"match_quality": 0.4, "level_confidence": 0.6}, "whole", 0.24, [AMBIGUOUS, POOR_MATCH]),
    ],
)
def test_assess_bones_derives_state_confidence_and_diagnostics(
    changes, expected_state, expected_confidence, expected_codes
):
    bones, diagnostics = assess_with_changed_second_bone(changes)
    assert [(bone.value, bone.state) for bone in bones] == [(4, "whole"), (5, expected_state), (6, "whole")]
    assert bones[1].confidence == pytest.approx(expected_confidence)
    assert diagnostics == [Diagnostic(code, "Check b.") for code in expected_codes]


@pytest.mark.parametrize(("is_cut", "expected_severity"), [(True, Severity.INFO), (False, Severity.WARNING)])
def test_assess_bones_warns_of_an_inferred_bone_only_if_it_is_wholly_in_view(is_cut, expected_severity):
    changes = {"is_found": False, "is_inferred": True, "is_cut": is_cut, "match_quality": 0.1}
    bones, diagnostics = assess_with_changed_second_bone(changes)
    assert bones[1].state == "inferred"
    assert [(entry.code, entry.severity) for entry in diagnostics] == [
        (DiagnosticCode.BONE_INFERRED, expected_severity)
    ]


def test_compute_level_confidence_uses_the_best_candidate_that_displaces_each_bone():
    is_displaced = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]], bool)
    confidence = compute_level_confidence(is_displaced, np.array([0.0, 0.0, 1.0]))
    assert confidence == pytest.approx([0.5, 0.8808, 1], abs=1e-4)
