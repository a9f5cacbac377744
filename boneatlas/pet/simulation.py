"""Simulation of the image that a PET would have shown with a different attenuation correction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.core.arrays import FloatArray
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.pet.osem import compute_sinogram, reconstruct_osem
from boneatlas.pet.projection import create_subset_projectors
from boneatlas.pet.resolution import FWHM_IN_SIGMAS, blur_to_resolution

# The number of axial slices that one thread reconstructs at a time. It does not affect the result.
SLICES_PER_SLAB = 32


@dataclass(frozen=True)
class PetSimulationConfig:
    """The parameters of the simulated acquisition and its OSEM reconstruction.

    Attributes:
        view_count: The number of projection angles over 180 degrees.
        subset_count: The number of OSEM subsets.
        iteration_count: The number of OSEM iterations, each of which uses every subset.
        filter_fwhm_mm: The full width at half maximum of the Gaussian post-reconstruction filter.
        min_pixel_size_mm: The minimum in-plane pixel size of the reconstruction. Smaller pixels take
            longer, and the filter removes the detail that they would add.
    """

    view_count: int = 128
    subset_count: int = 8
    iteration_count: int = 4
    filter_fwhm_mm: float = 5.0
    min_pixel_size_mm: float = 2.5


DEFAULT_PET_SIMULATION = PetSimulationConfig()


def describe_simulation(config: PetSimulationConfig = DEFAULT_PET_SIMULATION) -> str:
    """Return the paragraph that states the method and its limits in every output."""
    return (
        "This is a simulation. The PET is projected through the reference map, slice by slice, and "
        f"reconstructed with each map by OSEM ({config.iteration_count} iterations, {config.subset_count} "
        f"subsets, {config.filter_fwhm_mm:g} mm filter). It leaves out scatter and its correction, randoms, "
        "noise, time of flight, oblique lines of response, the detector's blur, motion, the bed and coils, "
        "and everything outside the PET's field of view."
    )


def simulate_pet(
    pet: Volume,
    mu_maps: Sequence[Volume],
    progress: Progress = ignore_progress,
    config: PetSimulationConfig = DEFAULT_PET_SIMULATION,
) -> list[Volume]:
    """Attenuate `pet` by the first of `mu_maps` (in 1/cm), and return its reconstruction with each map."""
    grid = pet.grid.upright()
    grid = grid.with_spacing(
        np.maximum(grid.spacing, (0, config.min_pixel_size_mm, config.min_pixel_size_mm))
    )
    inputs = np.stack([blur_to_resolution(volume, grid).array for volume in (pet, *mu_maps)])
    box = find_bounding_box(inputs.max(axis=0) > 0) or (slice(None),) * 3
    inputs = inputs[:, *box]
    projectors = create_subset_projectors(grid.cropped(box), config.view_count, config.subset_count)
    starts = range(0, inputs.shape[1], SLICES_PER_SLAB)
    slabs = map_in_threads(
        lambda start: _simulate_slab(projectors, inputs[:, start : start + SLICES_PER_SLAB], config), starts
    )
    images = np.zeros((len(mu_maps), *grid.shape), np.float32)
    images[:, *box] = np.concatenate(
        list(track_progress(slabs, len(starts), "Reconstructing", progress)), axis=1
    )
    sigma = config.filter_fwhm_mm / FWHM_IN_SIGMAS / grid.spacing
    return [resample(Volume(apply_gaussian(image, sigma), grid), pet.grid, fill=None) for image in images]


def _simulate_slab(
    projectors: list[sparse.csr_array], slab: FloatArray, config: PetSimulationConfig
) -> FloatArray:
    """Return one reconstruction for each map. The first axis of `slab` has the activity and then the maps."""
    activity, *mu_maps = (np.ascontiguousarray(slices.reshape(len(slices), -1).T) for slices in slab)
    sinogram = compute_sinogram(projectors, activity, mu_maps[0])
    images = (reconstruct_osem(projectors, sinogram, mu_map, config.iteration_count) for mu_map in mu_maps)
    return np.stack([image.T.reshape(slab.shape[1:]) for image in images])
