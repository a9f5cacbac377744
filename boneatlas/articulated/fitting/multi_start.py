"""Multi-start optimization: the whole skeleton is fitted from several starts, and the fits are ranked.

Adjacent vertebrae look alike, so the energy has a local minimum at every level. The driver therefore also
restarts from the best fit shifted by one level, until that no longer improves it. Adaptation to an image
and propagation from CT to MR each implement `MultiStartProblem`.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.core.arrays import Affine, Affines, FloatArray
from boneatlas.core.poses import apply_poses, create_translation

logger = logging.getLogger(__name__)

# The distance between two poses is measured on every 50th point of a bone.
_POINT_STRIDE = 50


@dataclass(frozen=True)
class MultiStartConfig:
    """The parameters of `run_multi_start`.

    Attributes:
        max_fits_per_batch: The maximum number of fits from one list of starts.
        duplicate_distance_mm: A start is skipped if its root bone is within this mean distance of a pose
            that has been tried.
        max_candidates: The number of fits after which no further level shift is tried, or None for no limit.
        is_start_dependent: Whether two starts at the same pose can lead to different fits, as when the
            metric is initialized from the start. If so, each stage ignores the earlier stages, and a search
            result is a duplicate only of an earlier start or of the best fit, not of any inferior fit.
    """

    max_fits_per_batch: int = 5
    duplicate_distance_mm: float = 6.0
    max_candidates: int | None = None
    is_start_dependent: bool = False


@dataclass(frozen=True, eq=False)
class Start:
    """The bone from which a fit begins, and its initial pose."""

    root_index: int
    pose: Affine


@dataclass(frozen=True, eq=False)
class Candidate:
    """The result of one fit: a pose for every bone, and the energy that ranks it. Lower is better."""

    poses: Affines
    energy: float


class MultiStartProblem[StartType: Start, CandidateType: Candidate](Protocol):
    """The steps of a multi-start fit that depend on the metric."""

    atlas: ArticulatedAtlas

    def find_starts(self, rotation_vectors: FloatArray) -> Sequence[StartType]:
        """Search the image at the orientations `rotation_vectors` (radians). Return the best start first."""
        ...

    def create_level_shifted_starts(self, candidate: CandidateType) -> Sequence[StartType]:
        """Return starts that put a reliable bone of `candidate` where its similar neighbours are."""
        ...

    def fit_skeleton(self, start: StartType) -> CandidateType:
        """Fit all bones from `start`."""
        ...


def run_multi_start[StartType: Start, CandidateType: Candidate](
    problem: MultiStartProblem[StartType, CandidateType],
    rotation_stages: Iterable[FloatArray],
    config: MultiStartConfig,
) -> Iterator[list[CandidateType]]:
    """Search each set of rotations in turn, and after each yield all candidates so far, best first.

    The caller stops iterating as soon as the best candidate is convincing, which skips the later stages.
    """
    candidates: list[CandidateType] = []
    for stage_index, rotation_vectors in enumerate(rotation_stages):
        shared, excluded = ([], candidates) if config.is_start_dependent else (candidates, [])
        starts = problem.find_starts(rotation_vectors)
        fitted = _fit_starts(
            problem, starts, shared, config, skip_inferior_fits=not config.is_start_dependent
        )
        candidates = _rank_candidates([*excluded, *_try_level_shifts(problem, fitted, config)])
        energies = [round(candidate.energy, 1) for candidate in candidates]
        logger.debug("Stage %d had %d starts. Candidate energies: %s.", stage_index, len(starts), energies)
        yield candidates


def compute_pose_distance(bone: Bone, first_pose: Affine, second_pose: Affine) -> float:
    """Return the mean distance in mm between the positions of the bone's points under two poses."""
    displacements = apply_poses(first_pose - second_pose, bone.points[::_POINT_STRIDE])
    return float(np.linalg.norm(displacements, axis=1).mean())


def find_similar_neighbours(
    atlas: ArticulatedAtlas, bone_index: int, max_volume_ratio: float, max_distance_radii: float = np.inf
) -> list[int]:
    """Return the adjacent bones that can be confused with a bone.

    Their volumes differ from its volume by less than the factor `max_volume_ratio`, and their centres are
    less than `max_distance_radii` times its radius from its centre.
    """
    bone = atlas.bones[bone_index]
    return [
        index
        for index in atlas.articulation.get_neighbours(bone_index)
        if abs(np.log(atlas.bones[index].volume_mm3 / bone.volume_mm3)) < np.log(max_volume_ratio)
        and np.linalg.norm(atlas.bones[index].centre - bone.centre) < max_distance_radii * bone.radius_mm
    ]


def shift_to_neighbour(
    atlas: ArticulatedAtlas, poses: Affines, bone_index: int, neighbour_index: int
) -> Affine:
    """Return the pose that puts bone `bone_index` where `poses` puts bone `neighbour_index`."""
    offset = atlas.bones[neighbour_index].centre - atlas.bones[bone_index].centre
    return poses[neighbour_index] @ create_translation(offset)


def _try_level_shifts[StartType: Start, CandidateType: Candidate](
    problem: MultiStartProblem[StartType, CandidateType],
    candidates: list[CandidateType],
    config: MultiStartConfig,
) -> list[CandidateType]:
    best = None
    while candidates and candidates[0] is not best:
        if config.max_candidates is not None and len(candidates) >= config.max_candidates:
            break
        best = candidates[0]
        starts = problem.create_level_shifted_starts(best)
        candidates = _fit_starts(problem, starts, candidates, config, skip_inferior_fits=True)
    return candidates


def _fit_starts[StartType: Start, CandidateType: Candidate](
    problem: MultiStartProblem[StartType, CandidateType],
    starts: Sequence[StartType],
    candidates: list[CandidateType],
    config: MultiStartConfig,
    *,
    skip_inferior_fits: bool,
) -> list[CandidateType]:
    """Return `candidates` and the fits from the first few of `starts` that are new, best first.

    With `skip_inferior_fits`, a start is new if no candidate has its root bone there. Otherwise it is new
    if neither the best candidate nor an earlier start has.
    """
    fitted_starts: list[StartType] = []
    for start in starts:
        if len(fitted_starts) == config.max_fits_per_batch:
            break
        root_index = start.root_index
        known_poses = [candidate.poses[root_index] for candidate in candidates]
        if not skip_inferior_fits:
            known_poses[1:] = [other.pose for other in fitted_starts if other.root_index == root_index]
        root = problem.atlas.bones[root_index]
        distances = (compute_pose_distance(root, pose, start.pose) for pose in known_poses)
        if all(distance > config.duplicate_distance_mm for distance in distances):
            fitted_starts.append(start)
            candidates = _rank_candidates([*candidates, problem.fit_skeleton(start)])
    return candidates


def _rank_candidates[CandidateType: Candidate](candidates: Iterable[CandidateType]) -> list[CandidateType]:
    return sorted(candidates, key=lambda candidate: candidate.energy)
