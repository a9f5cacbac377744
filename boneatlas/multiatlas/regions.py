"""The registration of a library to one region of the target, with each atlas as it is or mirrored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.core.label_table import LabelTable
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.volume import Volume
from boneatlas.datasets.atlas import Modality
from boneatlas.multiatlas.prepare import PreparedAtlas
from boneatlas.multiatlas.registered import Placement, RegisteredAtlas
from boneatlas.multiatlas.screening import (
    RegistrationSummary,
    Rejection,
    RejectionCode,
    ScreeningConfig,
    find_rejections,
)
from boneatlas.registration.method import FixedTarget, MovingAtlas, RegistrationMethod, RegistrationResult
from boneatlas.registration.transforms.deformation import create_control_grid

logger = logging.getLogger(__name__)

REGISTRATION_BYTES_PER_CONTROL_POINT = 200

type RegistrationCheckpoint = Callable[[str, Callable[[], RegistrationResult]], RegistrationResult]
"""Receives a name for a registration and the call that computes it. It may return a stored result instead."""


@dataclass(frozen=True)
class RegionConfig:
    """The registrations that follow the first one of each atlas.

    Attributes:
        poor_score_ratio: A best score below this multiple of the method's `min_best_score` is poor. The
            mirrored atlases are then registered too, and a further region is not accepted.
        min_mirror_gain: The margin by which a mirrored atlas must outscore the original to replace it.
        min_voter_fraction: The fraction of the used atlases that cover tissue well.
        min_overlap_fraction: The fraction of its tissue that an atlas must share with the best atlas to
            count as one of those.
        min_body_fraction: The fraction of the body from which a part that fewer atlases cover is a further
            region. A material part that no atlas covers always is one.
        max_region_count: The number of regions that one atlas may serve.
        probe_count: The number of best atlases that test whether a further region shows their anatomy.
        min_relative_score: The best score that a further region needs, as a fraction of the first region's.
        margin_mm: The margin of the box around a further region to which the target is cropped.
    """

    poor_score_ratio: float = 1.35
    min_mirror_gain: float = 0.02
    min_voter_fraction: float = 0.3
    min_overlap_fraction: float = 0.25
    min_body_fraction: float = 0.33
    max_region_count: int = 3
    probe_count: int = 3
    min_relative_score: float = 0.85
    margin_mm: float = 25.0


@dataclass(frozen=True)
class Candidate:
    """A registration before screening. If it failed, it has a `failure`, and no placement or summary."""

    score: float
    placement: Placement | None = None
    summary: RegistrationSummary | None = None
    failure: str | None = None


@dataclass(frozen=True)
class RegionRegistration:
    """Registers atlases to `target`. `region` is that of `Placement`."""

    method: RegistrationMethod
    target: FixedTarget
    label_table: LabelTable
    config: RegionConfig
    region: Volume | None = None
    checkpoint: RegistrationCheckpoint | None = None

    def register_atlases(
        self, atlases: Sequence[PreparedAtlas], progress: Progress = ignore_progress
    ) -> list[Candidate]:
        control_grid = create_control_grid(self.target.image.grid)
        bytes_per_atlas = REGISTRATION_BYTES_PER_CONTROL_POINT * control_grid.voxel_count
        pending = map_in_threads(self._register_atlas, atlases, bytes_per_atlas)
        return list(track_progress(pending, len(atlases), "Registering atlases", progress))

    def select_better_sides(
        self,
        atlases: Sequence[PreparedAtlas],
        originals: Sequence[Candidate],
        progress: Progress = ignore_progress,
    ) -> list[Candidate]:
        """Register the mirror image of each atlas, and return it wherever it outscores the original."""
        mirrored = self.register_atlases([atlas.mirror_left_right() for atlas in atlases], progress)
        return [
            candidate if candidate.score > original.score + self.config.min_mirror_gain else original
            for original, candidate in zip(originals, mirrored, strict=True)
        ]

    def _register_atlas(self, atlas: PreparedAtlas) -> Candidate:
        moving = MovingAtlas(
            atlas.read_samples, partial(atlas.read_image, Modality.MR), atlas.read_valid_mask
        )
        register = partial(self.method.register_atlas, moving, self.target)
        name = f"{atlas.name}/mirrored" if atlas.is_mirrored else atlas.name
        result = self.checkpoint(name, register) if self.checkpoint else register()
        if result.target_to_atlas is None:
            return Candidate(result.score, failure=result.failure)
        placement = Placement(atlas, result.target_to_atlas, self.region)
        registered, grid = (
            RegisteredAtlas((placement,), self.label_table),
            result.target_to_atlas.control_grid,
        )
        summary = RegistrationSummary(
            result.score,
            has_folding=bool(result.target_to_atlas.compute_jacobians().min() <= 0),
            labels=registered.warp_labels(grid).array.ravel(),
            valid_mask=registered.warp_valid_mask(grid).array.ravel(),
        )
        return Candidate(result.score, placement, summary)


def screen_candidates(
    candidates: Sequence[Candidate], min_best_score: float, config: ScreeningConfig
) -> list[Rejection | None]:
    """Return why each of the candidates for one region is rejected, or None if it is usable."""
    summaries = [candidate.summary for candidate in candidates if candidate.summary]
    rejections = iter(find_rejections(summaries, min_best_score, config))
    return [
        next(rejections)
        if candidate.summary
        else Rejection(RejectionCode.REGISTRATION_FAILED, candidate.failure or "its registration failed")
        for candidate in candidates
    ]
