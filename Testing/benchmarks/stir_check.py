"""Check STIR files and the PET simulation against STIR itself.

It needs STIR's programs on the PATH, as from `micromamba create -n stir -c conda-forge stir`. With
that build, also set STIR_CONFIG_DIR to the environment's `share/STIR-6.3/config`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from boneatlas.common.options.pet import PATIENT_POSITIONS
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_volume
from boneatlas.io.interfile import write_stir
from boneatlas.pet.conversion import compute_mu_map
from boneatlas.pet.resolution import FWHM_IN_SIGMAS, blur_to_resolution
from boneatlas.pet.simulation import DEFAULT_PET_SIMULATION, simulate_pet
from boneatlas.workflows.mumap import mumap

RING_COUNT, RING_RADIUS_MM, VIEW_COUNT, BIN_COUNT, BIN_MM, PLANE_MM = 8, 400, 128, 129, 2.0, 3.0
PLANE_COUNT = 2 * RING_COUNT - 1
SUBSET_COUNT, ITERATION_COUNT = DEFAULT_PET_SIMULATION.subset_count, DEFAULT_PET_SIMULATION.iteration_count
WATER_MU_PER_CM, RADIUS_MM = 0.096, 90
# Direct planes with span 3, so that there is one sinogram for each plane of the image.
SINOGRAM_TEMPLATE = f"""!INTERFILE :=
!imaging modality := PT
name of data file := template.s
originating system := unknown
!type of data := PET
imagedata byte order := LITTLEENDIAN
!PET data type := Emission
applied corrections := {{arc correction}}
!number format := float
!number of bytes per pixel := 4
number of dimensions := 4
matrix axis label [4] := segment
!matrix size [4] := 1
matrix axis label [3] := axial coordinate
!matrix size [3] := {{ {PLANE_COUNT} }}
matrix axis label [2] := view
!matrix size [2] := {VIEW_COUNT}
matrix axis label [1] := tangential coordinate
!matrix size [1] := {BIN_COUNT}
minimum ring difference per segment := {{ -1 }}
maximum ring difference per segment := {{ 1 }}
Number of rings := {RING_COUNT}
Number of detectors per ring := {2 * VIEW_COUNT}
Inner ring diameter (cm) := {RING_RADIUS_MM / 5}
Average depth of interaction (cm) := 0
Distance between rings (cm) := {PLANE_MM / 5}
Default bin size (cm) := {BIN_MM / 10}
View offset (degrees) := 0
Maximum number of non-arc-corrected bins := {BIN_COUNT}
Default number of arc-corrected bins := {BIN_COUNT}
effective central bin size (cm) := {BIN_MM / 10}
number of time frames := 1
!END OF INTERFILE :=
"""
OSEM_PARAMETERS = f"""OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
input file := counts.hs
Bin Normalisation type := From ProjData
Bin Normalisation From ProjData :=
normalisation projdata filename := NAME_acf.hs
End Bin Normalisation From ProjData :=
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
initial estimate := ones.hv
output filename prefix := NAME_pet
number of subsets := {SUBSET_COUNT}
number of subiterations := {SUBSET_COUNT * ITERATION_COUNT}
save estimates at subiteration intervals := {SUBSET_COUNT * ITERATION_COUNT}
END :=
"""
NIFTI_OUTPUT_PARAMETERS = """output file format parameters :=
output file format type := ITK
ITK Output File Format Parameters :=
default extension := .nii
End ITK Output File Format Parameters :=
end :=
"""


def run_stir(directory, *command):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{process.stdout}{process.stderr}")


def create_centred_grid(size, pixel_mm, planes=PLANE_COUNT, plane_mm=PLANE_MM):
    shape, spacing = (planes, size, size), (plane_mm, pixel_mm, pixel_mm)
    return Grid.axial(shape, spacing, -Grid.axial(shape, spacing).centre)


def create_cylinder_mask(grid, x, y, radius):
    points = grid.points()
    return np.hypot(points[..., 0] - x, points[..., 1] - y) < radius


def check_orientation(directory):
    """Check that STIR's conversion to NIfTI, which applies the patient position, reproduces the map."""
    grid = Grid.axial((7, 10, 13), (3, 2.5, 2))
    ct = Volume(np.random.default_rng(0).integers(-1000, 1000, grid.shape), grid)
    (directory / "nifti.par").write_text(NIFTI_OUTPUT_PARAMETERS)
    passed = True
    for position in PATIENT_POSITIONS:
        written = mumap(ct, directory / f"{position}.hv", position=position).volume
        run_stir(directory, "stir_math", "--output-format", "nifti.par", f"{position}.nii", f"{position}.hv")
        loaded = reorient_to_canonical(read_volume(directory / f"{position}.nii"))
        is_identical = np.array_equal(loaded.array, written.array) and np.allclose(
            loaded.grid.spacing, grid.spacing
        )
        print(f"{position}: {'correct orientation' if is_identical else 'WRONG ORIENTATION'}")
        passed &= is_identical
    return passed


def compute_correction_factors(directory, name):
    run_stir(
        directory, "calculate_attenuation_coefficients", "--ACF", f"{name}_acf", f"{name}.hv", "template.hs"
    )
    return np.fromfile(directory / f"{name}_acf.s", "<f4").reshape(PLANE_COUNT, VIEW_COUNT, BIN_COUNT)


def check_cylinder(directory):
    fine_grid = create_centred_grid(400, 0.5, planes=20)
    ct = Volume(np.where(create_cylinder_mask(fine_grid, 0, 0, RADIUS_MM), 0, -1000), fine_grid)
    pet = create_centred_grid(BIN_COUNT, BIN_MM)
    mumap(ct, directory / "water.hv", like=Volume(np.ones(pet.shape), pet), position="HFS")
    offsets = (np.arange(BIN_COUNT) - BIN_COUNT // 2) * BIN_MM
    inner = np.abs(offsets) < 0.9 * RADIUS_MM
    analytic = np.exp(WATER_MU_PER_CM * 2 * np.sqrt(RADIUS_MM**2 - offsets[inner] ** 2) / 10)
    factors = compute_correction_factors(directory, "water")[2:-2, :, inner]
    errors = 100 * (factors / analytic - 1)
    central_factor, rms = factors[..., inner.sum() // 2].mean(), np.sqrt(np.mean(errors**2))
    print(f"Water cylinder: central factor {central_factor:.4f}, analytic {analytic.max():.4f}")
    # Tangential lines cross the voxelized surface, so the maximum error is much larger than the RMS error.
    print(f"Over all lines: RMS error {rms:.2f} %, maximum error {np.abs(errors).max():.1f} %")
    return rms < 0.5


def check_simulation(directory):
    """Compare the bias from omitting a tube of cortical bone, in `simulate_pet` and in STIR's OSEM."""
    fine_grid, grid = create_centred_grid(400, 0.5, planes=20), create_centred_grid(65, 2 * BIN_MM)
    body, bone = (
        create_cylinder_mask(fine_grid, 0, 0, RADIUS_MM),
        create_cylinder_mask(fine_grid, 30, 10, 15) & ~create_cylinder_mask(fine_grid, 30, 10, 8),
    )
    water = np.where(body, 0, -1000)
    maps = {"true": water + 1200 * bone, "boneless": water}
    mu_maps = [compute_mu_map(Volume(hu, fine_grid), grid, 120) for hu in maps.values()]
    pet = blur_to_resolution(
        Volume(body + 4.0 * create_cylinder_mask(fine_grid, -20, -10, 25), fine_grid), grid
    )
    in_bone = blur_to_resolution(Volume(bone, fine_grid), grid).array[PLANE_COUNT // 2] >= 0.5
    images = {
        "pet": pet,
        "ones": pet.with_array(np.ones(grid.shape)),
        **dict(zip(maps, mu_maps, strict=True)),
    }
    for name, volume in images.items():
        write_stir(volume, directory / f"{name}.hv", "HFS", name)
    run_stir(directory, "forward_project", "counts", "pet.hv", "template.hs")
    factors = [compute_correction_factors(directory, name) for name in maps]
    (np.fromfile(directory / "counts.s", "<f4") / factors[0].ravel()).tofile(directory / "counts.s")
    stir_images = []
    for name in maps:
        (directory / "osem.par").write_text(OSEM_PARAMETERS.replace("NAME", name))
        run_stir(directory, "OSMAPOSL", "osem.par")
        image = np.fromfile(directory / f"{name}_pet_{SUBSET_COUNT * ITERATION_COUNT}.v", "<f4").reshape(
            grid.shape
        )
        stir_images.append(
            apply_gaussian(image, DEFAULT_PET_SIMULATION.filter_fwhm_mm / FWHM_IN_SIGMAS / grid.spacing)
        )
    simulated_images = [volume.array for volume in simulate_pet(pet, mu_maps)]
    errors = [
        100 * (test[PLANE_COUNT // 2][in_bone] / reference[PLANE_COUNT // 2][in_bone] - 1).mean()
        for reference, test in (simulated_images, stir_images)
    ]
    print("Bone omitted: mean error in bone {:.1f} % in boneatlas, {:.1f} % in STIR".format(*errors))
    return abs(errors[0] / errors[1] - 1) < 0.1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "template.hs").write_text(SINOGRAM_TEMPLATE)
        (Path(name) / "template.s").touch()
        outcomes = [check(Path(name)) for check in (check_orientation, check_cylinder, check_simulation)]
    sys.exit(0 if all(outcomes) else "A check failed.")
