"""The steps of the pose search that do not depend on how a translation is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from boneatlas.core.arrays import Affines, IntArray, Points
from boneatlas.core.grid import Grid
from boneatlas.core.poses import create_translation
from boneatlas.registration.search.rotations import Rotations
from boneatlas.registration.search.score_maps import ScoreMap


@dataclass(frozen=True, eq=False)
class SearchTemplate[Values]:
    """The samples of an atlas that are searched for.

    Attributes:
        points: The world positions in the atlas, with shape `(n, 3)`.
        values: What the atlas has at each point, in the form that the scorer compares with the target.
        anchor: The centre of the rotations, which the translations put at the target's voxels.
    """

    points: Points
    values: Values
    anchor: Points


class TranslationScorer[Values](Protocol):
    """Scores the translations of a template in one target image. Several threads may call it at once.

    Attributes:
        grid: The target's voxels. The translations are whole numbers of them.
        peaks_per_rotation: The number of poses that each rotation proposes, so that one position can be
            returned with several rotations. With None, each position keeps only its best rotation, and the
            score maps of all rotations must list the same positions.
    """

    grid: Grid
    peaks_per_rotation: int | None

    def score_translations(self, offsets: IntArray, values: Values) -> Iterator[ScoreMap]:
        """Yield one score map for each rotation, in order. The caller may overwrite its scores.

        `offsets` holds each sample's offset from the anchor in voxels of `grid`, with shape
        `(rotations, 3, samples)`, and `values` are those of the template.
        """
        ...


def search_poses[Values](
    scorer: TranslationScorer[Values], template: SearchTemplate[Values], rotations: Rotations, max_count: int
) -> Affines:
    """Return up to `max_count` rigid atlas-to-target poses at peaks of the score, best first."""
    offsets = scorer.grid.world_to_index[:3, :3] @ rotations @ (template.points - template.anchor).T
    score_maps = scorer.score_translations(np.rint(offsets).astype(np.int64), template.values)
    if scorer.peaks_per_rotation is None:
        rotation_indices, positions = _find_peaks_of_best_rotations(score_maps, max_count)
    else:
        rotation_indices, positions = _rank_peaks_of_all_rotations(
            score_maps, scorer.peaks_per_rotation, max_count
        )
    poses = create_translation(positions - rotations[rotation_indices] @ template.anchor)
    poses[:, :3, :3] = rotations[rotation_indices]
    return poses


def _find_peaks_of_best_rotations(score_maps: Iterator[ScoreMap], max_count: int) -> tuple[IntArray, Points]:
    """Return the rotation index and the position of each peak of the maximum over all `score_maps`."""
    best = next(score_maps)
    best_rotation_indices = np.zeros(best.scores.shape, np.int32)
    for rotation_index, score_map in enumerate(score_maps, start=1):
        best_rotation_indices[score_map.scores > best.scores] = rotation_index
        np.maximum(best.scores, score_map.scores, out=best.scores)
    peaks = best.extract_peaks(max_count)
    return best_rotation_indices.take(peaks.indices), peaks.positions


def _rank_peaks_of_all_rotations(
    score_maps: Iterator[ScoreMap], peaks_per_rotation: int, max_count: int
) -> tuple[IntArray, Points]:
    """Return the rotation index and the position of the best among the peaks of each of `score_maps`."""
    peaks_by_rotation = [score_map.extract_peaks(peaks_per_rotation) for score_map in score_maps]
    _, positions, scores = map(np.concatenate, zip(*peaks_by_rotation, strict=True))
    peak_counts = [len(peaks.indices) for peaks in peaks_by_rotation]
    rotation_indices = np.repeat(np.arange(len(peak_counts)), peak_counts)
    ranking = np.argsort(-scores, kind="stable")[:max_count]
    return rotation_indices[ranking], positions[ranking]
