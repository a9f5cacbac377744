"""Detection of two cases that contain the same scan, even if one is moved, cropped or rescaled."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.boxes import fit_grid_to_points
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import interpolate_values
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume


@dataclass(frozen=True)
class DuplicateDetectionConfig:
    """The parameters of the comparison of two scans.

    Attributes:
        correlation_threshold: The correlation of the finite differences above which two scans are the
            same. Different patients have similar intensities, but not similar differences.
        thumbnail_size: The number of samples along each axis of a thumbnail.
        sample_spacing_mm: The spacing of the sampling grid that is fixed in world space.
        min_sample_count: The minimum number of finite differences that both scans must have.
    """

    correlation_threshold: float = 0.98
    thumbnail_size: int = 24
    sample_spacing_mm: float = 8.0
    min_sample_count: int = 200


DUPLICATE_DETECTION = DuplicateDetectionConfig()


@dataclass(frozen=True, eq=False)
class ScanSignature:
    """Two coarse samplings of an image.

    Attributes:
        thumbnail: Samples that span the image's own extent, which identify a copy that was moved.
        world_samples: Samples on a grid fixed in world space, which identify a copy that was cropped.
            They are NaN outside the image.
        world_offset: The index of the first of `world_samples` in that grid, with shape `(3,)`.
    """

    thumbnail: FloatArray
    world_samples: FloatArray
    world_offset: IntArray


def compute_scan_signature(image: Volume, config: DuplicateDetectionConfig) -> ScanSignature:
    array = image.array.astype(np.float32)
    axes = (np.linspace(0, length - 1, config.thumbnail_size) for length in image.grid.shape)
    indices = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    thumbnail = interpolate_values(array, indices.reshape(-1, 3)).reshape(indices.shape[:3])
    reference_grid = Grid((1, 1, 1), create_affine_matrix(np.eye(3) * config.sample_spacing_mm, np.zeros(3)))
    world_grid = fit_grid_to_points(reference_grid, image.grid.corners)
    offset = np.rint(reference_grid.to_index(world_grid.corners[0])).astype(int)
    return ScanSignature(
        thumbnail, resample(Volume(array, image.grid), world_grid, fill=np.nan).array, offset
    )


def is_same_scan(first: ScanSignature, second: ScanSignature, config: DuplicateDetectionConfig) -> bool:
    """Return whether the thumbnails match, or the world samples do where the images overlap."""
    start = np.maximum(first.world_offset, second.world_offset)
    stops = (scan.world_offset + scan.world_samples.shape for scan in (first, second))
    stop = np.maximum(np.minimum(*stops), start)
    first_overlap, second_overlap = (
        scan.world_samples[tuple(map(slice, start - scan.world_offset, stop - scan.world_offset))]
        for scan in (first, second)
    )
    return _are_correlated(first.thumbnail, second.thumbnail, config) or _are_correlated(
        first_overlap, second_overlap, config
    )


def _are_correlated(first: FloatArray, second: FloatArray, config: DuplicateDetectionConfig) -> bool:
    differences = np.array(
        [
            np.concatenate([np.diff(image, axis=axis).ravel() for axis in range(3)])
            for image in (first, second)
        ]
    )
    # Constant padding is the same in all scans, so it is excluded.
    differences = differences[:, np.isfinite(differences).all(axis=0) & differences.any(axis=0)]
    if differences.shape[1] < config.min_sample_count or not np.ptp(differences, axis=1).all():
        return False
    return bool(np.corrcoef(differences)[0, 1] > config.correlation_threshold)
