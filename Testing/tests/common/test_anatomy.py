"""The names of bones."""

from boneatlas.common.anatomy import normalize_name, standardize_name, swap_left_right


def test_standardize_name_and_normalize_name_unify_spellings():
    assert {standardize_name(n) for n in ("c3", "vertebrae_C3", "C3 vertebra", "C-03", " Vertebra C3")} == {
        "C3"
    }
    assert [standardize_name(n) for n in ("Th12", "Bone_Mandible", "hyoid bone")] == [
        "T12",
        "mandible",
        "hyoid",
    ]
    assert normalize_name("rib_left_1") == normalize_name("Left rib 1") != normalize_name("rib_right_1")
    assert normalize_name("fe\u0301mur") == normalize_name("Fémur")


def test_swap_left_right_changes_only_the_side():
    left = [
        "femur_left",
        "Left rib 1",
        "rib_left_12",
        "LeftFemur",
        "femurLeft",
        "Femur_L",
        "L femur",
        "HIP LEFT",
    ]
    right = [
        "femur_right",
        "Right rib 1",
        "rib_right_12",
        "RightFemur",
        "femurRight",
        "Femur_R",
        "R femur",
        "HIP RIGHT",
    ]
    assert list(map(swap_left_right, left + right)) == right + left
    unpaired = ["L5", "L 5", "L-05", "vertebrae_L1", "cleft palate", "upright", "skull", "label 3"]
    assert list(map(swap_left_right, unpaired)) == unpaired
