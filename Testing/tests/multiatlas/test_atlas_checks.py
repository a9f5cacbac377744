import pytest

from boneatlas import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.field_of_view import create_fov_mask
from boneatlas.core.volume import LabelMap
from boneatlas.multiatlas.atlas_checks import ATLAS_CHECKS, check_pair_alignment, check_vertebra_order
from support.studies import create_upper_neck_volumes, transform_volume

IDENTITY = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def check_shifted_pair(shift_mm):
    volumes = create_upper_neck_volumes(1)
    ct = transform_volume(volumes["ct"], create_affine_matrix(IDENTITY, shift_mm))
    check_pair_alignment(volumes["mr"], ct, create_fov_mask(ct.grid), "The case", ATLAS_CHECKS)


@pytest.mark.parametrize("shift_mm", [(10, 0, 0), (0, -10, 0), (0, 7, 7)])
def test_check_pair_alignment_rejects_only_a_ct_that_is_far_off(shift_mm):
    check_shifted_pair([component / 10 for component in shift_mm])
    with pytest.raises(InputError, match="out of alignment"):
        check_shifted_pair(shift_mm)


def test_check_vertebra_order_rejects_only_reversed_names():
    labels = create_upper_neck_volumes(1)["labels"]
    check_vertebra_order(labels, "The case", ATLAS_CHECKS)
    reversed_names = {"C1": "C4", "C2": "C3", "C3": "C2", "C4": "C1"}
    names = {value: reversed_names.get(name, name) for value, name in labels.names.items()}
    with pytest.raises(InputError, match="C4 lies above C1"):
        check_vertebra_order(LabelMap(labels.array, labels.grid, names), "The case", ATLAS_CHECKS)
