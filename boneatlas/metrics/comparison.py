"""The comparison of a label map with a reference, for all bones together and for each bone."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from boneatlas.common.anatomy import (
    ANY_BONE,
    format_placeholder_name,
    normalize_name,
    parse_placeholder_value,
)
from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Mask
from boneatlas.core.grid import Grid
from boneatlas.core.label_table import build_label_table, relabel
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.run_length import EMPTY_MASK, encode_labels, unite_masks
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.metrics.fragments import FragmentMeasures, measure_fragments
from boneatlas.metrics.overlap import OverlapMeasures, compute_dice, measure_overlap
from boneatlas.metrics.surface_distance import SurfaceDistanceMeasures, measure_surface_distances


# The fields of the last base class come first. Their names are JSON keys and CSV columns.
@dataclass(frozen=True)
class Measures(SurfaceDistanceMeasures, FragmentMeasures, OverlapMeasures):
    """All measures of one mask against its reference: the attributes of the three base classes.

    A measure is None where it is undefined, such as the distance to an empty mask.
    """


@dataclass(frozen=True)
class Comparison:
    """The measures of a label map against a reference.

    Attributes:
        overall: The measures for the union of all bones.
        bones: The measures for each bone of either label map, by name. It is empty if only one of the two
            distinguishes its bones.
    """

    overall: Measures
    bones: dict[str, Measures]

    def as_dict(self) -> dict[str, Any]:
        """Return the measures as nested dictionaries that can be written as JSON."""
        return asdict(self)


def compare_masks(predicted: Mask, reference: Mask, grid: Grid, valid_mask: Mask | None = None) -> Measures:
    """Compute every measure of two masks, which are false outside `valid_mask`."""
    return Measures(
        **asdict(measure_overlap(predicted, reference, grid)),
        **asdict(measure_fragments(predicted, reference, grid)),
        **asdict(measure_surface_distances(predicted, reference, grid, valid_mask)),
    )


def compare_labels(result: LabelMap, reference: LabelMap, mask: Volume | None = None) -> Comparison:
    """Compare two label maps inside `mask`, with their bones matched by name. All three share one grid."""
    grid = result.grid
    if not grid.matches(reference.grid) or (mask is not None and not grid.matches(mask.grid)):
        raise InputError("The result, the reference and the mask are on different grids. Resample them.")
    result, reference = _name_present_labels(result), _name_present_labels(reference)
    table = build_label_table([result.names, reference.names])
    valid_mask = None if mask is None else mask.array > 0
    arrays = [relabel(labels, table).array for labels in (result, reference)]
    arrays = arrays if valid_mask is None else [array * valid_mask for array in arrays]
    encodings = [encode_labels(array) for array in arrays]
    values = sorted({*encodings[0], *encodings[1]})

    def compare_label(value: int | None) -> Measures:
        """Compare the label `value`, or the union of all labels if it is None, in its bounding box."""
        selected = values if value is None else [value]
        union = unite_masks([masks.get(label, EMPTY_MASK) for masks in encodings for label in selected])
        tight_box = union.find_bounding_box(grid) if union else (slice(0, 1),) * 3
        # A margin of one voxel keeps the background that defines the surfaces.
        box = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in tight_box)
        predicted, expected = (array[box] > 0 if value is None else array[box] == value for array in arrays)
        return compare_masks(predicted, expected, grid, None if valid_mask is None else valid_mask[box])

    overall = compare_label(None)
    if _is_union_mask(result, reference) or _is_union_mask(reference, result):
        return Comparison(overall, {})
    per_label = [overall] if len(values) == 1 else map_in_threads(compare_label, values)
    return Comparison(overall, dict(zip((table.names[value] for value in values), per_label, strict=True)))


def _name_present_labels(labels: LabelMap) -> LabelMap:
    """Return `labels` with a name for each value that occurs in it, and for no other value."""
    values = encode_labels(labels.array)
    return replace(labels, names={v: labels.names.get(v, format_placeholder_name(v)) for v in values})


def _is_union_mask(labels: LabelMap, other: LabelMap) -> bool:
    """Return whether `labels` has a single label that stands for all the bones that `other` distinguishes."""
    if len(labels.names) != 1 or not other.names:
        return False
    ((value, name),) = labels.names.items()
    if normalize_name(name) == ANY_BONE:
        return len(other.names) > 1 or any(map(_is_specific_name, other.names.values()))
    if _is_specific_name(name) or len(other.names) == 1:
        return False
    # A label without a name is either the union or the bone of the same value, whichever it overlaps more.
    mask = labels.array > 0
    same_value_dice = compute_dice(mask, other.array == value) if value in other.names else 0
    return compute_dice(mask, other.array > 0) >= same_value_dice


def _is_specific_name(name: str) -> bool:
    return parse_placeholder_value(name) is None and normalize_name(name) != ANY_BONE
