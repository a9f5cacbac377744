"""Resampling of images and masks to the resolution of a PET."""

from boneatlas.core.arrays import Mask
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume

# The full width at half maximum of a Gaussian, in standard deviations.
FWHM_IN_SIGMAS = 2.3548


def blur_to_resolution(volume: Volume, grid: Grid, fwhm_mm: float | None = None) -> Volume:
    """Resample `volume` to `grid` at the resolution `fwhm_mm`, which defaults to the voxel size of `grid`.

    The resolution of `volume` is taken to be its own voxel size. The result is 0 outside its field of view.
    """
    volume = reorient_to_canonical(volume)
    output_fwhm_mm = grid.upright().spacing if fwhm_mm is None else fwhm_mm
    return resample(blur_to_sigma(volume, output_fwhm_mm / FWHM_IN_SIGMAS, 1 / FWHM_IN_SIGMAS), grid)


def resample_region(mask: Volume, grid: Grid) -> Mask:
    """Return the voxels of `grid` of which at least half lies in `mask`."""
    return blur_to_resolution(mask, grid).array >= 0.5
