import numpy as np
import pytest

from boneatlas.pet.conversion import convert_hu_between_kvps, convert_hu_to_mu


@pytest.mark.parametrize(
    ("kvp", "expected_at_1000_hu"),
    [
        (70, 0.1316),
        (80, 0.1354),
        (90, 0.1392),
        (100, 0.1430),
        (110, 0.1472),
        (120, 0.1491),
        (130, 0.1526),
        (140, 0.1536),
    ],
)
def test_convert_hu_to_mu_follows_carneys_continuous_bilinear_curve(kvp, expected_at_1000_hu):
    mu = convert_hu_to_mu(np.array([-3000, -1000, 0, 1000]), kvp)
    assert mu == pytest.approx([0, 0, 0.096, expected_at_1000_hu], abs=1e-5)
    increments = np.diff(convert_hu_to_mu(np.arange(-1000, 16001).astype(np.int16), kvp))
    assert 0 < increments.min() <= increments.max() < 1.3e-4


@pytest.mark.parametrize("kvp", [80, 140])
def test_convert_hu_to_mu_limits_metal_to_steel(kvp):
    assert convert_hu_to_mu(np.array([8000, 20000, 32767], np.int16), kvp) == pytest.approx(
        [0.365, 0.66, 0.66]
    )


@pytest.mark.parametrize(("source_kvp", "target_kvp"), [(80, 120), (140, 80), (120, 90)])
def test_convert_hu_between_kvps_preserves_the_attenuation(source_kvp, target_kvp):
    hu = np.arange(-1024, 20000)
    # The published lines miss each other at the break point by up to 1.5e-4 /cm.
    converted = convert_hu_between_kvps(hu, source_kvp, target_kvp)
    assert convert_hu_to_mu(converted, target_kvp) == pytest.approx(
        convert_hu_to_mu(hu, source_kvp), abs=2e-4
    )
    assert np.array_equal(converted[hu <= 30], hu[hu <= 30])
