import numpy as np

from boneatlas.phantom import make_subject
from boneatlas.registration.mr_to_ct import align_mr_to_ct


def compute_sensitivity(predicted, reference, name_part):
    """Return the fraction of the reference's voxels, in the bones with `name_part`, that have their label."""
    selected = np.isin(
        reference.array, [value for value, name in reference.names.items() if name_part in name]
    )
    return np.mean(predicted.array[selected] == reference.array[selected])


def test_align_mr_to_ct_recovers_forearms_that_moved_far():
    ct_subject, mr_subject = (
        make_subject(0, "whole-body", 5.0),
        make_subject(0, "whole-body", 5.0, pose_seed=1),
    )
    ct_to_mr = align_mr_to_ct(mr_subject.mr, ct_subject.ct).ct_to_mr
    predicted = ct_to_mr.warp_volume(mr_subject.labels, ct_subject.ct.grid)
    assert ct_to_mr.compute_jacobians().min() > 0
    # A forearm's bones are about two voxels thick. With the B-spline alone, their sensitivity is 0.3.
    assert compute_sensitivity(predicted, ct_subject.labels, "forearm") > 0.55
    assert compute_sensitivity(predicted, ct_subject.labels, "") > 0.75
