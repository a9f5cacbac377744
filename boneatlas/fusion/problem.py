"""The binary problem that every fusion method solves: one bone, or the union of all, against the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boneatlas.common.progress import Progress, track_progress
from boneatlas.core.arrays import IntArray
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.run_length import EMPTY_MASK, RunLengthMask, count_masks, unite_masks
from boneatlas.fusion.encoding import EncodedAtlas
from boneatlas.fusion.sparse.distance import SparseDistanceTransform

type DomainArray = NDArray[np.floating]
"""One value for each voxel of a problem's domain, in the order of `domain.to_indices()`."""

type WeightFunction = Callable[[int], DomainArray | float]
"""Returns the positive weight of the atlas with a given index: a global one, or one for each voxel."""

PROGRESS_STAGE = "Fusing"
# Scores that differ by less than this are tied: the difference is rounding error.
TIE_TOLERANCE = 1e-5
# The working memory that a method needs to process one atlas.
BYTES_PER_DOMAIN_VOXEL = 60


def get_uniform_weight(atlas_index: int) -> float:
    """Return the same weight for every atlas."""
    return 1.0


@dataclass(frozen=True)
class BinaryFusionResult:
    """The solution of a `BinaryFusionProblem`.

    Attributes:
        score: The decision value, which is positive for the foreground.
        probability: The probability of the foreground.
        get_weight: The atlases' weights, with which their CTs are averaged.
    """

    score: DomainArray
    probability: DomainArray
    get_weight: WeightFunction = get_uniform_weight


class BinaryFusionProblem:
    """The atlases' binary segmentations of the label `value`, or of the union of all labels if it is None.

    Attributes:
        atlases: The atlases. Methods refer to an atlas by its index in this sequence.
        grid: The grid of the atlases.
        foregrounds: Each atlas's segmentation, as flat indices into `grid`.
        domain: The union of `foregrounds`. All other voxels are background, so only these are computed.
        size: The number of voxels in `domain`, which is the length of every `DomainArray`.
    """

    def __init__(self, atlases: Sequence[EncodedAtlas], value: int | None) -> None:
        self.atlases = atlases
        self.grid = atlases[0].grid
        self.foregrounds = [
            atlas.foreground if value is None else atlas.masks.get(value, EMPTY_MASK) for atlas in atlases
        ]
        self.domain = unite_masks(self.foregrounds)
        self.size = len(self.domain)

    @cached_property
    def votes(self) -> list[RunLengthMask]:
        """Each atlas's foreground, as indices into the domain."""
        return list(map_in_threads(lambda mask: mask.restrict_to(self.domain), self.foregrounds))

    @cached_property
    def abstentions(self) -> list[RunLengthMask]:
        """The voxels outside each atlas's field of view, as indices into the domain."""
        return [atlas.outside_fov.restrict_to(self.domain) for atlas in self.atlases]

    @cached_property
    def vote_count(self) -> DomainArray:
        """The number of atlases that vote for the foreground."""
        return count_masks(self.votes, self.size).astype(np.float32)

    @cached_property
    def vote_fraction(self) -> DomainArray:
        """The fraction that votes for the foreground, of the atlases whose field of view has the voxel."""
        voter_count: DomainArray | int = len(self.atlases)
        if any(self.abstentions):
            voter_count = len(self.atlases) - count_masks(self.abstentions, self.size).astype(np.float32)
        return self.vote_count / voter_count

    def compute_vote_signs(self, atlas_index: int) -> IntArray:
        """Return 1 in the atlas's foreground, -1 in its background and 0 outside its field of view."""
        signs = self.votes[atlas_index].to_dense(self.size).view(np.int8) * np.int8(2) - np.int8(1)
        if self.abstentions[atlas_index]:
            signs += self.abstentions[atlas_index].to_dense(self.size)
        return signs

    def compute_signed_distances(self, progress: Progress) -> Iterator[tuple[int, DomainArray]]:
        """Yield each atlas's index and its signed distance map (Eq. 1), in millimetres.

        The distance is that to the nearest voxel of the other class. It is positive in the foreground, and
        0 only outside the field of view, whose boundary is not a surface. An atlas that has no surface, as
        when it lacks the bone, is yielded last, with the mean absolute distance of the other atlases.
        """
        transform, voxel_count = SparseDistanceTransform(self.domain, self.grid), self.grid.voxel_count
        with_surface = [
            index
            for index, atlas in enumerate(self.atlases)
            if 0 < len(self.foregrounds[index]) < voxel_count - len(atlas.outside_fov)
        ]
        without_surface = [index for index in range(len(self.atlases)) if index not in with_surface]

        def compute_distance(index: int) -> tuple[int, DomainArray]:
            foreground = self.foregrounds[index]
            background = unite_masks([foreground, self.atlases[index].outside_fov]).invert(voxel_count)
            return index, transform.compute_distances(self.compute_vote_signs(index), foreground, background)

        distance_sum, count = np.zeros((2, self.size), np.float32)
        distances = map_in_threads(compute_distance, with_surface, BYTES_PER_DOMAIN_VOXEL * self.size)
        for index, distance in track_progress(distances, len(with_surface), PROGRESS_STAGE, progress):
            if without_surface:
                distance_sum += np.abs(distance)
                count += distance != 0
            yield index, distance
        for index in without_surface:
            mean_distance = np.divide(distance_sum, count, out=np.ones_like(distance_sum), where=count > 0)
            yield index, mean_distance * self.compute_vote_signs(index)
