"""Multi-label fusion with a binary solver: the labels, the probability, the weights and the CT values."""

from collections.abc import Sequence

import numpy as np

from boneatlas.common.progress import Progress, scale_progress
from boneatlas.core.arrays import FlatIndices, IntArray, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import run_in_slabs
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.fusion.encoding import EncodedAtlas, collect_label_names
from boneatlas.fusion.problem import (
    PROGRESS_STAGE,
    TIE_TOLERANCE,
    BinaryFusionProblem,
    BinaryFusionResult,
    DomainArray,
    WeightFunction,
)
from boneatlas.fusion.solver import BinaryFusionSolver

JUST_BELOW_HALF, JUST_ABOVE_HALF = np.nextafter(np.float32(0.5), np.array([0, 1], np.float32))


def fuse_multilabel(
    atlases: Sequence[EncodedAtlas],
    solver: BinaryFusionSolver,
    progress: Progress,
    *,
    outline_first: bool = False,
) -> FusionResult:
    """Solve for the union of all bones and then for each bone, and give each voxel the best-scoring label.

    The background's score is the negative of the union's. A tie goes to the background, and then to the
    lowest label value. A voxel gets only a value that some atlas gives it. With `outline_first`, the
    union's score alone decides which voxels are bone, and the other scores decide only which bone.
    """
    names, grid = collect_label_names(atlases), atlases[0].grid
    is_multilabel = len(names) > 1
    problem = BinaryFusionProblem(sorted(atlases, key=lambda entry: (entry.digest, entry.atlas.name)), None)
    union_end_fraction = 0.45 if is_multilabel else 0.9
    union = BinaryFusionResult(np.empty(0), np.empty(0))
    if names:
        union = solver.solve(problem, scale_progress(progress, 0, union_end_fraction))

    max_value = max(names, default=0)
    values, best_score = np.full(problem.size, max_value, np.min_scalar_type(max_value)), union.score
    if is_multilabel:
        label_progress = scale_progress(progress, union_end_fraction, 0.9)
        best_score = _select_best_labels(problem, list(names), solver, values, label_progress)
    is_bone = (union.score if outline_first else (best_score + union.score) / 2) > TIE_TOLERANCE
    if is_multilabel:
        # A voxel that every atlas calls bone stays bone, even if they disagree on which bone it is.
        is_bone |= problem.vote_fraction == 1

    domain_voxels, bone_indices = problem.domain.to_indices(), np.flatnonzero(is_bone)
    probability = np.clip(union.probability, 0, JUST_BELOW_HALF, dtype=np.float32)
    probability[bone_indices] = np.clip(union.probability[bone_indices], JUST_ABOVE_HALF, 1)
    values, bone_voxels = values[bone_indices], domain_voxels[bone_indices]
    present_values = np.unique(values).tolist() if is_multilabel else values[:1].tolist()

    get_weight = _restrict_weights(problem, union.get_weight, bone_indices)
    mean_weights = dict.fromkeys(atlases, 1 / len(atlases))
    if len(bone_indices):
        mean_weights |= zip(problem.atlases, _compute_mean_weights(get_weight, len(atlases)), strict=True)
    progress(PROGRESS_STAGE, 0.9)
    fusion = FusionResult(
        LabelMap(_scatter_values(values, bone_voxels, grid), grid, {v: names[v] for v in present_values}),
        Volume(_scatter_values(probability, domain_voxels, grid), grid),
        {encoded.atlas.name: weight for encoded, weight in mean_weights.items()},
        _average_cts(problem.atlases, get_weight, bone_voxels),
    )
    progress(PROGRESS_STAGE, 1.0)
    return fusion


def _select_best_labels(
    union_problem: BinaryFusionProblem,
    label_values: list[int],
    solver: BinaryFusionSolver,
    best_values: IntArray,
    progress: Progress,
) -> DomainArray:
    """Write the best-scoring label of each voxel of the union's domain to `best_values`; return its score."""
    best_score = np.full(union_problem.size, -np.inf, np.float32)
    for index, value in enumerate(label_values):
        problem = BinaryFusionProblem(union_problem.atlases, value)
        label_progress = scale_progress(progress, index / len(label_values), (index + 1) / len(label_values))
        score = solver.compute_label_score(problem, label_progress)
        union_indices = problem.domain.restrict_to(union_problem.domain).to_indices()
        is_better = score - best_score[union_indices] > TIE_TOLERANCE
        best_score[union_indices[is_better]], best_values[union_indices[is_better]] = score[is_better], value
    return best_score


def _restrict_weights(
    problem: BinaryFusionProblem, get_weight: WeightFunction, domain_indices: FlatIndices
) -> WeightFunction:
    """Return `get_weight` at `domain_indices`, with weight 0 outside each atlas's field of view."""

    def get_restricted_weight(atlas_index: int) -> DomainArray | float:
        weight = get_weight(atlas_index)
        if isinstance(weight, np.ndarray):
            weight = weight[domain_indices]
        if abstentions := problem.abstentions[atlas_index]:
            weight = np.where(abstentions.to_dense(problem.size)[domain_indices], np.float32(0), weight)
        return weight

    return get_restricted_weight


def _compute_mean_weights(get_weight: WeightFunction, atlas_count: int) -> list[float]:
    """Return each atlas's fraction of the total weight, averaged over the voxels."""
    total = sum(get_weight(index) for index in range(atlas_count))
    means = np.array([np.mean(get_weight(index) / total, dtype=np.float64) for index in range(atlas_count)])
    return list((means / means.sum()).tolist())


def _average_cts(
    atlases: Sequence[EncodedAtlas], get_weight: WeightFunction, voxels: FlatIndices
) -> Volume | None:
    """Return the weighted mean of the atlases' CTs at `voxels`, or None if no atlas has a CT."""
    if not any(encoded.atlas.sample_ct for encoded in atlases):
        return None
    grid = atlases[0].grid
    hu_sum, weight_sum = np.zeros((2, len(voxels)))
    for index, encoded in enumerate(atlases):
        if encoded.atlas.sample_ct:
            weight = get_weight(index)
            hu_sum += np.where(weight > 0, encoded.atlas.sample_ct(voxels), 0) * np.float64(1) * weight
            weight_sum += weight
    has_ct = weight_sum > 0
    mean_hu = hu_sum[has_ct] / weight_sum[has_ct]
    # Bone that lies only in the fields of view of atlases without a CT gets the mean of the other bone.
    bone_hu = np.full(len(voxels), mean_hu.mean() if len(mean_hu) else 0, np.float32)
    bone_hu[has_ct] = mean_hu
    return Volume(_scatter_values(bone_hu, voxels, grid), grid)


def _scatter_values(values: np.ndarray, voxels: FlatIndices, grid: Grid) -> Voxels:
    """Return an array on `grid` that has `values` at `voxels`, and 0 elsewhere."""
    array = np.zeros(grid.voxel_count, values.dtype)

    def fill_range(start: int, stop: int) -> None:
        array[voxels[start:stop]] = values[start:stop]

    run_in_slabs(fill_range, len(voxels), len(voxels))
    return array.reshape(grid.shape)
