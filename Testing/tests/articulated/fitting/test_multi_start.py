import numpy as np
import pytest

from boneatlas.articulated.fitting.multi_start import (
    Candidate,
    MultiStartConfig,
    Start,
    find_similar_neighbours,
    run_multi_start,
    shift_to_neighbour,
)
from boneatlas.core.poses import apply_poses, create_translation
from support.block_bones import create_block_atlas

LEVEL_MM = 20


def create_start(height_mm):
    return Start(0, create_translation(np.array([0.0, 0, height_mm])))


def get_heights(candidates):
    return [candidate.poses[0, 2, 3] for candidate in candidates]


class PeriodicProblem:
    """A problem with a local minimum at every level, and the global minimum at height 0.

    Each stage is a list of the heights of its starts.
    """

    def __init__(self, shifts_mm=()):
        self.atlas, self.shifts_mm, self.start_heights = create_block_atlas(), shifts_mm, []

    def find_starts(self, heights_mm):
        return [create_start(height_mm) for height_mm in heights_mm]

    def create_level_shifted_starts(self, candidate):
        return [create_start(candidate.poses[0, 2, 3] + shift_mm) for shift_mm in self.shifts_mm]

    def fit_skeleton(self, start):
        self.start_heights.append(start.pose[2, 3])
        height_mm = LEVEL_MM * round(start.pose[2, 3] / LEVEL_MM)
        return Candidate(np.tile(create_start(height_mm).pose, (3, 1, 1)), abs(height_mm))


def test_run_multi_start_shifts_levels_until_the_best_fit_stops_changing():
    [candidates] = run_multi_start(PeriodicProblem((-LEVEL_MM, LEVEL_MM)), [[60]], MultiStartConfig())
    assert get_heights(candidates) == [0, 20, -20, 40, 60, 80]


def test_run_multi_start_stops_shifting_at_max_candidates():
    [candidates] = run_multi_start(PeriodicProblem((-LEVEL_MM,)), [[100]], MultiStartConfig(max_candidates=3))
    assert get_heights(candidates) == [60, 80, 100]


def test_run_multi_start_skips_duplicates_and_limits_the_number_of_fits():
    problem = PeriodicProblem()
    [candidates] = run_multi_start(problem, [[40, 42, 20, 0]], MultiStartConfig(max_fits_per_batch=2))
    assert problem.start_heights == [40, 20]
    assert get_heights(candidates) == [20, 40]


@pytest.mark.parametrize(
    ("is_start_dependent", "expected_heights"), [(False, [0, 28, 27]), (True, [0, 28, 20, 0])]
)
def test_run_multi_start_repeats_a_known_fit_only_if_it_depends_on_the_start(
    is_start_dependent, expected_heights
):
    problem, config = PeriodicProblem(), MultiStartConfig(is_start_dependent=is_start_dependent)
    *_, candidates = run_multi_start(problem, [[0, 1, 28, 27, 20], [0]], config)
    assert problem.start_heights == expected_heights
    assert len(candidates) == len(expected_heights)


def test_run_multi_start_runs_a_stage_only_when_it_is_requested():
    problem = PeriodicProblem()
    stages = run_multi_start(problem, [[], [40], [0]], MultiStartConfig())
    assert next(stages) == []
    assert get_heights(next(stages)) == problem.start_heights == [40]


def test_find_similar_neighbours_compares_volume_and_distance():
    atlas = create_block_atlas()
    assert find_similar_neighbours(atlas, 1, max_volume_ratio=2.9) == [0]
    assert find_similar_neighbours(atlas, 1, max_volume_ratio=3.1) == [0, 2]
    assert find_similar_neighbours(atlas, 1, max_volume_ratio=3.1, max_distance_radii=2) == [0]


def test_shift_to_neighbour_moves_the_centre_onto_the_posed_neighbour():
    atlas, poses = create_block_atlas(), create_translation(np.diag([3.0, 5, 7]))
    shifted_centre = apply_poses(shift_to_neighbour(atlas, poses, 0, 1), atlas.bones[0].centre)
    assert shifted_centre == pytest.approx(atlas.bones[1].centre + np.array([0, 5, 0]))
