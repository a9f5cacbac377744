import numpy as np

from boneatlas.registration.metrics.mutual_information import PMI, ParzenConfig, ParzenEstimator


def test_compute_pmi_table_smooths_only_within_a_class_group():
    histogram = np.zeros((4, 12))
    histogram[1, 2] = histogram[3, 9] = 1000
    pmi = ParzenEstimator([2, 1, 1], 12, ParzenConfig()).compute_pmi_table(histogram)[..., PMI]
    # The empty class 0 takes the distribution of class 1, and the empty class 2 stays uninformative.
    assert pmi[0, 2] > 0.5
    assert pmi[0, 9] < -2
    np.testing.assert_allclose(pmi[2], 0, atol=1e-12)
