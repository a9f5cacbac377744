"""Grouping DICOM slices into stacks: one for each series, contrast, acquisition and station."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import combinations, compress

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.io.dicom.slices import Slice

type Stack = list[Slice]
"""Parallel slices of equal shape and pixel size."""

POSITION_TOLERANCE_MM = 0.02
PIXEL_STEP_TOLERANCE_MM = 1e-3
# The files store rounded positions, so a deviation of this fraction of the spacing still counts as even.
SPACING_TOLERANCE_FRACTION = 0.05
IN_PLANE_SHIFT_TOLERANCE_PIXELS = 0.5
# Any two slices are evenly spaced, so shorter runs of instance numbers are no evidence of an acquisition.
MIN_RUN_LENGTH = 3
# The largest ratio of the gaps between the slices of interleaved MR acquisitions that form one volume.
MAX_INTERLEAVED_GAP_RATIO = 1.25


def group_into_stacks(slices: Iterable[Slice]) -> list[Stack]:
    """Group `slices` into stacks, without duplicates and in an order that is independent of file names."""
    unique_slices = {
        (slice_.series_uid, slice_.instance_uid, slice_.number, slice_.position, slice_.contrast): slice_
        for slice_ in slices
    }
    sorted_slices = sorted(
        unique_slices.values(),
        key=lambda slice_: (
            *(slice_.series_number, slice_.series_uid, slice_.number),
            *(slice_.acquisition, slice_.contrast, slice_.position),
        ),
    )
    stacks = []
    for remaining in group_by(sorted_slices, lambda slice_: (slice_.series_uid, slice_.shape)):
        while remaining:
            steps = np.array([slice_.pixel_steps for slice_ in remaining])
            has_same_axes = np.abs(steps - steps[0]).max(axis=1) < PIXEL_STEP_TOLERANCE_MM
            has_same_axes[0] = True  # Even if its steps are NaN, so that the loop ends.
            stacks += _split_acquisitions(list(compress(remaining, has_same_axes)))
            remaining = list(compress(remaining, ~has_same_axes))
    return stacks


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Return the groups of `items` with equal keys, in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def compute_normal(stack: Stack) -> FloatArray:
    """Return the unit normal of the slices, or zeros if their axes are invalid."""
    normal = np.cross(*np.reshape(stack[0].pixel_steps, (2, 3)))
    length = np.linalg.norm(normal)
    return np.asarray(normal / length if length > 0 else np.zeros(3))


def compute_offsets(stack: Stack) -> FloatArray:
    """Return the position of each slice along the normal, in millimetres."""
    return np.asarray(_get_positions(stack) @ compute_normal(stack))


def has_even_spacing(stack: Stack) -> bool:
    """Return whether the slices, in any order, are at equal and non-zero distances along their normal."""
    offsets_mm = np.sort(compute_offsets(stack))
    min_gap_mm = np.diff(offsets_mm).min()
    deviations_mm = np.abs(offsets_mm - np.linspace(offsets_mm[0], offsets_mm[-1], len(stack)))
    return bool(
        min_gap_mm >= POSITION_TOLERANCE_MM and deviations_mm.max() <= SPACING_TOLERANCE_FRACTION * min_gap_mm
    )


def is_collinear(stack: Stack) -> bool:
    """Return whether the slice positions lie on a line, which a tilted gantry turns away from the normal."""
    positions, offsets_mm = _get_positions(stack), compute_offsets(stack)
    first, last = offsets_mm.argmin(), offsets_mm.argmax()
    fractions = (offsets_mm - offsets_mm[first]) / max(np.ptp(offsets_mm), POSITION_TOLERANCE_MM)
    shifts_mm = positions - positions[first] - np.outer(fractions, positions[last] - positions[first])
    steps = np.reshape(stack[0].pixel_steps, (2, 3))
    return bool(
        (np.abs(shifts_mm @ steps.T) <= IN_PLANE_SHIFT_TOLERANCE_PIXELS * (steps**2).sum(axis=1)).all()
    )


def _get_positions(stack: Stack) -> FloatArray:
    return np.array([slice_.position for slice_ in stack])


def _split_acquisitions(stack: Stack) -> list[Stack]:
    """Split `stack` into its echoes, phases and stations. One that nothing tells apart is left whole."""
    if len(stack) < 2 or (has_even_spacing(stack) and is_collinear(stack)):
        return [stack]
    splits = [_split_by_contrast]
    if not _may_be_interleaved(stack):
        splits += [_split_by_acquisition_number, _split_by_runs, _split_by_repetition]
    for split in splits:
        if len(parts := split(stack)) > 1:
            return [result for part in parts for result in _split_acquisitions(part)]
    return [stack]


def _may_be_interleaved(stack: Stack) -> bool:
    """Return whether `stack` is an MR with nearly equal gaps, as two interleaved acquisitions have."""
    gaps_mm = np.diff(np.sort(compute_offsets(stack)))
    min_gap_mm = max(POSITION_TOLERANCE_MM, float(gaps_mm.max()) / MAX_INTERLEAVED_GAP_RATIO)
    return stack[0].modality == "MR" and bool(gaps_mm.min() >= min_gap_mm) and is_collinear(stack)


def _split_by_contrast(stack: Stack) -> list[Stack]:
    parts = group_by(stack, lambda slice_: slice_.contrast)
    has_repeated_position = np.diff(np.sort(compute_offsets(stack))).min() < POSITION_TOLERANCE_MM
    volumes = [part for part in parts if len(part) > 1]
    is_split = has_repeated_position or any(_do_ranges_overlap(*pair) for pair in combinations(volumes, 2))
    return parts if is_split else [stack]


def _split_by_acquisition_number(stack: Stack) -> list[Stack]:
    parts = sorted(group_by(stack, lambda slice_: slice_.acquisition), key=lambda part: part[0].acquisition)
    parts = _join_continuations(parts)
    return parts if min(map(len, parts)) > 1 else [stack]


def _split_by_runs(stack: Stack) -> list[Stack]:
    """Split `stack` where the step from one instance number's position to that of the next changes."""
    if len({slice_.number for slice_ in stack}) < len(stack):
        return [stack]
    steps = np.diff(_get_positions(stack), axis=0)
    tolerances_mm = SPACING_TOLERANCE_FRACTION * np.linalg.norm(steps, axis=1)
    runs = [stack[:1]]
    for index, slice_ in enumerate(stack[1:]):
        if len(runs[-1]) > 1 and np.linalg.norm(steps[index] - steps[index - 1]) > tolerances_mm[index - 1]:
            runs.append([])
        runs[-1].append(slice_)
    parts = _join_continuations(runs)
    return parts if min(map(len, parts)) >= MIN_RUN_LENGTH else [stack]


def _split_by_repetition(stack: Stack) -> list[Stack]:
    """Split a stack that has each position equally often, by the order of the instance numbers there."""
    position_groups = group_by(stack, lambda slice_: slice_.position)
    repetition_count = len(position_groups[0])
    if all(
        len({slice_.number for slice_ in group}) == len(group) == repetition_count
        for group in position_groups
    ):
        return [list(repetition) for repetition in zip(*position_groups, strict=True)]
    return [stack]


def _join_continuations(parts: list[Stack]) -> list[Stack]:
    """Join each part to the one before it if it continues it, as the rotations of a sequential CT do."""
    joined = parts[:1]
    for part in parts[1:]:
        if _do_ranges_overlap(joined[-1], part) or not is_collinear(joined[-1] + part):
            joined.append(part)
        else:
            joined[-1] = joined[-1] + part
    return joined


def _do_ranges_overlap(first: Stack, second: Stack) -> bool:
    first_mm, second_mm = compute_offsets(first), compute_offsets(second)
    gap_mm = max(first_mm.min(), second_mm.min()) - min(first_mm.max(), second_mm.max())
    return bool(gap_mm < POSITION_TOLERANCE_MM)
