from dataclasses import replace

import numpy as np

from boneatlas.articulated.training.bone_instance import BoneInstance, BoneInstanceConfig
from boneatlas.articulated.training.label_checks import (
    LabelCheckConfig,
    SuspectLabels,
    exclude_small_fragments,
    exclude_suspect_labels,
    find_gap_outliers,
    find_shape_outliers,
    find_vertebra_errors,
    find_volume_outliers,
)
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume

CONFIG = LabelCheckConfig()
NAMES = ("femur", "patella", "tibia")


def create_cube(z_mm):
    mask = np.pad(np.ones((5, 5, 5), bool), 2)
    grid = Grid.axial(mask.shape, (2, 2, 2), (0, 0, z_mm))
    return BoneInstance.from_mask(Volume(mask, grid), BoneInstanceConfig())


def create_instances(case_names="abc"):
    return {case: {name: create_cube(12 * index) for index, name in enumerate(NAMES)} for case in case_names}


def summarize_suspects(suspects):
    return [(suspect.code, suspect.case, suspect.bones) for suspect in suspects]


def test_find_volume_outliers_allows_for_patient_size():
    instances = create_instances("abcde")
    instances["a"] = {name: replace(bone, volume_mm3=2000) for name, bone in instances["a"].items()}
    instances["b"]["tibia"] = replace(instances["b"]["tibia"], volume_mm3=2000)
    suspects = find_volume_outliers(instances, NAMES, CONFIG)
    assert summarize_suspects(suspects) == [(DiagnosticCode.LABEL_VOLUME_OUTLIER, "b", ("tibia",))]


def test_find_gap_outliers_reports_displaced_bone():
    instances = create_instances()
    instances["c"]["tibia"] = create_cube(80)
    suspects = find_gap_outliers(instances, [NAMES[:2], NAMES[1:]], CONFIG)
    assert summarize_suspects(suspects) == [(DiagnosticCode.JOINT_GAP_OUTLIER, "c", ("patella", "tibia"))]


def test_find_shape_outliers_needs_three_cases():
    suspects = find_shape_outliers("tibia", {"a": 0.95, "b": 0.9, "c": 0.3}, CONFIG)
    assert summarize_suspects(suspects) == [(DiagnosticCode.LABEL_SHAPE_OUTLIER, "c", ("tibia",))]
    assert list(find_shape_outliers("tibia", {"a": 0.95, "c": 0.3}, CONFIG)) == []


def test_exclude_suspect_labels_keeps_last_instance_of_bone():
    instances = create_instances("ab")
    suspects = [SuspectLabels(DiagnosticCode.LABELS_MERGED, case, ("tibia",), "reason") for case in "ab"]
    excluded, kept = exclude_suspect_labels(instances, suspects)
    assert [case for case, bones in instances.items() if "tibia" in bones] == ["b"]
    assert "excluded" in excluded.message
    assert "kept" in kept.message


def test_exclude_small_fragments_removes_only_truncated_bones():
    instances = create_instances()
    for case, is_truncated in (("a", True), ("b", False)):
        instances[case]["tibia"] = replace(instances[case]["tibia"], volume_mm3=50, is_truncated=is_truncated)
    exclude_small_fragments(instances, NAMES, CONFIG)
    assert [case for case, bones in instances.items() if "tibia" in bones] == ["b", "c"]


def test_find_vertebra_errors_accepts_only_the_configured_large_vertebrae():
    mask = np.pad(np.ones((5, 9, 9), bool), 2)
    large = BoneInstance.from_mask(
        Volume(mask, Grid.axial(mask.shape, (2, 2, 2), (0, 0, 12))), BoneInstanceConfig()
    )
    instances = {"a": {"C1": create_cube(0), "C2": large, "C3": create_cube(24)}}
    assert list(find_vertebra_errors(instances, CONFIG)) == []
    suspects = find_vertebra_errors(instances, replace(CONFIG, large_vertebrae=()))
    assert summarize_suspects(suspects) == [(DiagnosticCode.LABELS_MERGED, "a", ("C2",))]
