import shutil

import nibabel
import numpy as np
import pytest

from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.common.errors import InputError, OutputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume, VolumeMetadata
from boneatlas.io.images import read_ct, read_volume, write_volume
from boneatlas.pet.simulation import simulate_pet
from boneatlas.workflows.mumap import mumap
from support.attenuation import PET_BODY, PET_GRID, PET_X, PET_Y
from support.cohorts import run_command
from support.data import FIXTURES
from support.dicom import write_series
from support.volumes import OBLIQUE, create_small_ct

GRID = Grid.axial((12, 14, 16), (3, 2.5, 2))
REVERSED_GRID = Grid(
    GRID.shape, GRID.index_to_world @ create_affine_matrix(-np.eye(3), np.array(GRID.shape) - 1)
)


def create_marked_ct():
    """Return water with bone in the corner that is superior, anterior and to the patient's left."""
    hu = np.zeros(GRID.shape, np.int16)
    hu[:, 6], hu[-1, 0, -1] = -1000, 1000
    return Volume(hu, GRID)


def read_interfile(path):
    pairs = (line.split(":=") for line in path.read_text().splitlines() if not line.startswith(";"))
    keys = {key.strip("! "): value.strip() for key, value in pairs}
    shape = [int(keys[f"matrix size [{n}]"]) for n in (3, 2, 1)]
    return keys, np.fromfile(path.with_name(keys["name of data file"]), "<f4").reshape(shape)


def test_mumap_writes_nifti_on_the_pet_grid_with_its_unit(tmp_path):
    ct = create_small_ct()
    pet = Volume(np.ones((6, 5, 4), np.float32), OBLIQUE.with_spacing(np.array([6, 3.5, 3])))
    write_volume(ct, tmp_path / "ct.nii")
    write_volume(pet, tmp_path / "pet.nii")
    output_path = tmp_path / "mu.nii.gz"
    assert (
        run_command(
            "mumap", tmp_path / "ct.nii", "--like", tmp_path / "pet.nii", "--kvp", 140, "--out", output_path
        )
        == 0
    )
    written = read_volume(output_path)
    assert written.grid.matches(pet.grid)
    assert written.array.mean() == pytest.approx(mumap(ct, kvp=140).volume.array.mean(), rel=0.05)
    assert b"1/cm (Carney 2006, 140 kVp)" in nibabel.load(output_path).header["descrip"].item()


@pytest.mark.parametrize(("fwhm_mm", "expected_fwhm_mm"), [(None, 4), (9, 9)])
def test_mumap_smooths_to_the_fwhm_and_preserves_the_integral(fwhm_mm, expected_fwhm_mm):
    fine = Grid.axial((8, 8, 120), (4, 4, 0.5))
    hu = np.full(fine.shape, -1000)
    hu[..., 60] = 0
    # The PET has its axes in the reverse order.
    coarse = fine.with_spacing(4).moved(create_affine_matrix(np.eye(3), (0.25, 0, 0)))
    permuted = Grid(coarse.shape[::-1], coarse.index_to_world[:, [2, 1, 0, 3]])
    mu = mumap(Volume(hu, fine), like=Volume(np.ones(permuted.shape), permuted), fwhm_mm=fwhm_mm).volume
    profile = mu.array[:, 4, 4]
    assert profile[8] / profile[7] == pytest.approx(0.5 ** (8 / expected_fwhm_mm) ** 2, rel=0.05)
    assert profile.sum() * 4 == pytest.approx(0.096 * 0.5, rel=0.07)


@pytest.mark.parametrize(
    ("position", "expected_corner"),
    [("HFS", (0, 0, 15)), ("HFP", (0, 13, 0)), ("FFS", (11, 0, 0)), ("FFP", (11, 13, 15))],
)
def test_mumap_writes_stir_in_the_scanner_axes(tmp_path, position, expected_corner):
    mumap(resample(create_marked_ct(), REVERSED_GRID), tmp_path / "a.hv", position=position)
    write_series(create_marked_ct(), tmp_path / "ct", PatientPosition=position)
    mumap(tmp_path / "ct", tmp_path / "b.hv")
    mumap(read_ct(tmp_path / "ct"), tmp_path / "c.hv")
    for name in ("a.hv", "b.hv", "c.hv"):
        keys, array = read_interfile(tmp_path / name)
        assert np.unravel_index(array.argmax(), array.shape) == expected_corner
        assert [float(keys[f"scaling factor (mm/pixel) [{n}]"]) for n in (1, 2, 3)] == [2, 2.5, 3]
        assert (keys["patient orientation"][0] + keys["patient rotation"][0]).upper() == position[::2]
        assert "Private" not in (tmp_path / name).read_text()


def test_mumap_prefers_the_option_and_then_the_pet_for_the_patient_position(tmp_path):
    write_series(create_marked_ct(), tmp_path / "ct", PatientPosition="HFP")
    pet = Volume(np.ones(GRID.shape), GRID, metadata=VolumeMetadata(patient_position="FFS"))
    assert mumap(tmp_path / "ct", like=pet, format="stir").description.endswith("FFS")
    assert mumap(tmp_path / "ct", like=pet, format="stir", position="FFP").description.endswith("FFP")


@pytest.mark.parametrize(
    ("position", "expected_corner", "expected_directions"),
    [
        ("HFS", (11, 0, 15), "left, posterior, superior"),
        ("HFP", (11, 13, 0), "right, anterior, superior"),
        ("FFS", (0, 0, 0), "right, posterior, inferior"),
        ("FFP", (0, 13, 15), "left, anterior, inferior"),
    ],
)
def test_mumap_writes_castor_in_the_scanner_axes(tmp_path, position, expected_corner, expected_directions):
    pet = Volume(np.zeros(GRID.shape), REVERSED_GRID, metadata=VolumeMetadata(patient_position=position))
    mumap(create_marked_ct(), tmp_path / "mu.hdr", like=pet)
    keys, array = read_interfile(tmp_path / "mu.hdr")
    assert array[expected_corner] == pytest.approx(0.1491)
    assert keys["first pixel offset (mm) [1]"] == "0"
    assert (
        f"position {position}. x, y and z run to the patient's {expected_directions}"
        in (tmp_path / "mu.hdr").read_text()
    )


@pytest.mark.parametrize(
    ("header_kvp", "kvp", "expected_mu"),
    [(80, None, 0.1354), (90, None, 0.1392), (80, 140, 0.1536), (None, None, 0.1491)],
)
def test_mumap_prefers_the_option_and_then_the_header_for_the_tube_voltage(
    tmp_path, header_kvp, kvp, expected_mu
):
    write_series(create_marked_ct(), tmp_path, KVP=header_kvp)
    assert mumap(tmp_path, kvp=kvp).volume.array.max() == pytest.approx(expected_mu, abs=1e-5)


def test_mumap_takes_the_tube_voltage_of_a_released_pseudo_ct_from_its_run_record(tmp_path):
    write_volume(create_marked_ct(), tmp_path / "pseudo_ct.nii.gz", {"description": "Pseudo-CT in HU"})
    write_volume(create_marked_ct(), tmp_path / "other.nii.gz")
    shutil.copy(FIXTURES / "release-3ba0cee" / "result" / "run.json", tmp_path)
    assert "100 kVp" in mumap(tmp_path / "pseudo_ct.nii.gz").description
    assert "120 kVp" in mumap(tmp_path / "other.nii.gz").description


def create_noisy_limb():
    hu = np.select([np.hypot(PET_X - 20, PET_Y) < 14, PET_BODY], [1200, 30], -1000)
    return np.rint(hu + np.random.default_rng(0).normal(0, 20, hu.shape))


@pytest.mark.parametrize(
    ("low", "high", "limit"), [(-200, 3000, -200), (-500, 3000, -500), (-1000, 1000, 1000), (-1024, 300, 300)]
)
def test_mumap_rejects_a_clipped_ct(low, high, limit):
    with pytest.raises(InputError, match=f"is clipped at {limit} HU"):
        mumap(Volume(create_noisy_limb().clip(low, high), PET_GRID))


def test_mumap_restores_air_if_only_air_is_clipped():
    mu = mumap(Volume(create_noisy_limb().clip(-910), PET_GRID)).volume.array
    assert not mu[~PET_BODY].any()
    assert np.median(mu[PET_BODY]) == pytest.approx(0.0989, abs=1e-3)


@pytest.mark.parametrize("missing", [np.hypot(PET_X, PET_Y) > 50, PET_X > 25], ids=["truncated", "padded"])
def test_mumap_rejects_activity_where_the_map_is_empty_and_accepts_scatter(missing):
    pet = Volume(np.where(PET_BODY, 1, 0.2), PET_GRID)
    assert not mumap(Volume(create_noisy_limb(), PET_GRID), like=pet).diagnostics
    with pytest.raises(InputError, match="activity where the attenuation map is empty"):
        mumap(Volume(np.where(missing, -1024, create_noisy_limb()), PET_GRID), like=pet)


def test_mumap_reports_activity_outside_the_ct():
    pet = Volume(np.ones(GRID.shape), GRID.moved(create_affine_matrix(np.eye(3), (0, 0, 9))))
    [diagnostic] = mumap(create_marked_ct(), like=pet).diagnostics
    assert diagnostic.code is DiagnosticCode.ACTIVITY_OUTSIDE_FOV
    assert "25% of the PET's activity" in diagnostic.message


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("mu.nii", {"format": "stir"}, r"End the name in \.hv"),
        ("mu.png", {}, "names no format"),
        ("mu;x := 1.hv", {}, "not valid in an Interfile header"),
        ("mu\nx.hdr", {}, "not valid in an Interfile header"),
        ("mu.hv", {}, "need the patient position"),
        ("mu.hdr", {}, "need the patient position"),
        ("mu.nii", {"kvp": 40}, "no conversion for CT at 40 kVp"),
        ("mu.hv", {"position": "HFDL"}, "no patient position"),
        ("mu.nii", {"fwhm_mm": float("nan")}, "smoothing cannot be"),
        ("mu.nii", {"like": create_marked_ct()}, "not a PET"),
        ("mu.nii", {"like": Volume(np.ones(OBLIQUE.shape), OBLIQUE)}, "lies outside the CT"),
    ],
)
def test_mumap_rejects_invalid_input_and_writes_nothing(tmp_path, name, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        mumap(create_marked_ct(), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_mumap_does_not_replace_an_existing_interfile_data_file(tmp_path):
    (tmp_path / "existing.v").write_text("user data")
    with pytest.raises(OutputError, match="already exists"):
        mumap(create_marked_ct(), tmp_path / "existing.hv", position="HFS")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_mumap_checks_the_coverage_of_a_pet_without_attenuation_correction():
    grid = Grid.axial((2, 96, 128), (4, 4, 4))
    x, y, _ = np.moveaxis(grid.points() - grid.centre, -1, 0)
    torso, arms = np.hypot(x / 180, y / 120) < 1, np.hypot(np.abs(x) - 215, y) < 30
    ct = Volume(np.where(torso | arms, 0, -1000), grid)
    mu_maps = [Volume(np.float32(mu) * (torso | arms), grid) for mu in (0.096, 0)]
    _, uncorrected_pet = simulate_pet(Volume(np.float32(torso | arms), grid), mu_maps)
    assert mumap(ct, like=uncorrected_pet).diagnostics == []
    with pytest.raises(InputError, match="attenuation map is empty"):
        mumap(ct.with_array(np.where(torso, 0, -1000)), like=uncorrected_pet)
