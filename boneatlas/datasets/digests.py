"""Digests that tell whether a stored result was made from the same inputs and settings.

Cohort results store digests of the values that `identify_image` and `identify_case` return, so the layout
of those values is a stored format.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from boneatlas.core.volume import Volume
from boneatlas.datasets.cases import Case


def compute_digest(*values: object) -> str:
    """Return a short digest of values whose `ascii` text identifies them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def compute_files_digest(files: Iterable[Path]) -> str:
    """Return a digest of the contents of `files`, in order. Their names do not affect it."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def compute_volume_digest(volume: Volume) -> str:
    """Return a digest of the voxels, the element type and the grid of `volume`."""
    voxel_digest = hashlib.sha256(np.ascontiguousarray(volume.array).data).hexdigest()
    grid = volume.grid
    return compute_digest(voxel_digest, volume.array.dtype.str, grid.shape, grid.index_to_world.tolist())


def identify_image(source: Path) -> tuple[str, str]:
    """Return the image's name, which includes any choice of series, and the digest of its files."""
    return source.name, compute_files_digest(Case(source.name, source.parent, mr=source).list_files())


def identify_case(case: Case) -> tuple[list[str | None], str]:
    """Return the names of the case's MR, CT, labels and mask, and the digest of their files."""
    names = [path.name if path else None for path in (case.mr, case.ct, case.labels, case.mask)]
    return names, compute_files_digest(case.list_files())
