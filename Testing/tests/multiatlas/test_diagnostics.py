import numpy as np
import pytest

from boneatlas import Grid, LabelMap
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.multiatlas.diagnostics import (
    AtlasOutcome,
    DiagnosticsConfig,
    diagnose_evidence,
    diagnose_level,
)
from boneatlas.multiatlas.evidence import Evidence
from boneatlas.multiatlas.screening import RejectionCode

CONFIG = DiagnosticsConfig()
USED = AtlasOutcome("used", 0.8, used=True)


def create_spine(*names):
    """Return two vertebrae, the lower of which is 30 mm above the lower edge of the field of view."""
    array = np.zeros((30, 4, 4), np.uint8)
    array[15:20], array[22:27] = 1, 2
    return LabelMap(array, Grid.axial(array.shape, (2, 2, 2)), dict(enumerate(names, 1)))


def create_rejected(code):
    return AtlasOutcome("rejected", 0.8, used=False, reason="any sentence", rejection_code=code)


@pytest.mark.parametrize(
    ("names", "is_uncertain", "is_uncertain_when_cropped"),
    [(("L2", "L3"), True, True), (("C2", "C3"), False, False), (("L5", "L4"), False, True)],
)
def test_diagnose_level_needs_an_end_of_the_spine(names, is_uncertain, is_uncertain_when_cropped):
    labels = create_spine(*names)
    assert bool(diagnose_level([], labels, CONFIG)) == is_uncertain
    assert bool(diagnose_level([], labels.cropped(np.s_[12:, :, :]), CONFIG)) == is_uncertain_when_cropped


@pytest.mark.parametrize(
    ("used_count", "code", "is_uncertain"),
    [
        (2, RejectionCode.LEVEL_MISMATCH, True),
        (3, RejectionCode.LEVEL_MISMATCH, False),
        (2, RejectionCode.LOW_SCORE, False),
    ],
)
def test_diagnose_level_counts_level_mismatches_by_their_code(used_count, code, is_uncertain):
    outcomes = [*[USED] * used_count, create_rejected(code)]
    assert bool(diagnose_level(outcomes, create_spine("C2", "C3"), CONFIG)) == is_uncertain


@pytest.mark.parametrize(
    ("outcomes", "fractions", "expected_codes"),
    [
        ([*[USED] * 3, create_rejected(RejectionCode.LOW_SCORE)], (0.2, 0.1, 0.04), []),
        ([USED] * 3, (0.3, 0, 0), [DiagnosticCode.POOR_IMAGE_MATCH]),
        ([USED] * 3, (0, 0.2, 0), [DiagnosticCode.TOO_FEW_ATLASES]),
        ([USED] * 3, (0, 0.1, 0.1), [DiagnosticCode.BONE_EXTRAPOLATED]),
        ([USED, USED, create_rejected(RejectionCode.FOLDING)], (0, 0, 0), [DiagnosticCode.TOO_FEW_ATLASES]),
    ],
)
def test_diagnose_evidence_reports_each_finding(outcomes, fractions, expected_codes):
    diagnostics = diagnose_evidence(outcomes, Evidence(*fractions, 0, 0), CONFIG)
    assert [diagnostic.code for diagnostic in diagnostics] == expected_codes
