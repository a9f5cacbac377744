"""A common numbering for label maps that give the same bones different label values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from boneatlas.common.anatomy import ANY_BONE, normalize_name, parse_placeholder_value, standardize_name
from boneatlas.core.arrays import IntArray
from boneatlas.core.volume import LabelMap


@dataclass(frozen=True)
class LabelTable:
    """The common name of each label value, and the common value of each normalized input name."""

    names: dict[int, str]
    value_by_key: dict[str, int]

    def get_value(self, name: str) -> int:
        return self.value_by_key[normalize_name(name)]


def build_label_table(names_by_case: Iterable[Mapping[int, str]]) -> LabelTable:
    """Match bones by name. The order of the cases makes no difference.

    A bone keeps the value that most cases give it, unless more cases use that value for another bone.
    A value without a name is the bone that other cases store under it. When no case has more than
    one label, values without names are masks of the same bone, whatever their number.
    """
    cases = [names for names in names_by_case if names]
    resolved_names = _resolve_placeholders(cases)
    spellings: dict[str, set[str]] = defaultdict(set)
    case_counts: Counter[tuple[int, str]] = Counter()
    for names in cases:
        for value, given_name in names.items():
            name = resolved_names.get(normalize_name(given_name), given_name)
            spellings[normalize_name(name)].add(standardize_name(name))
            case_counts[value, normalize_name(name)] += 1
    values = _assign_values(case_counts)
    common = {value: min(spellings[key]) for key, value in values.items()}
    aliases = {key: values[normalize_name(name)] for key, name in resolved_names.items()}
    return LabelTable(dict(sorted(common.items())), values | aliases)


def extend_label_table(table: LabelTable, names: Iterable[str]) -> LabelTable:
    """Return `table` with a new value for each of `names` that it lacks."""
    new_names = {
        normalize_name(name): name for name in names if normalize_name(name) not in table.value_by_key
    }
    new_values = dict(zip(new_names, count(max(table.names, default=0) + 1)))
    return LabelTable(
        table.names | {value: new_names[key] for key, value in new_values.items()},
        table.value_by_key | new_values,
    )


def relabel(labels: LabelMap, table: LabelTable) -> LabelMap:
    """Return `labels` with the values and names of `table`, which must have been built from its names."""
    dtype = np.min_scalar_type(max(table.names, default=0))
    new_values = {value: table.get_value(name) for value, name in labels.names.items()}
    return LabelMap(replace_values(labels.array, new_values, dtype), labels.grid, dict(table.names))


def replace_values(array: IntArray, new_values: Mapping[int, int], dtype: np.dtype) -> IntArray:
    """Return `array` as `dtype`, mapped through `new_values`, which must have every non-zero value."""
    if all(old == new for old, new in new_values.items()):
        return array.astype(dtype, copy=False)
    source_values, target_values = np.array([(0, 0), *sorted(new_values.items())]).T
    result = np.zeros(array.shape, dtype)
    # Most of a label map is background, and a plane at a time keeps the indices small.
    for source, target in zip(array, result, strict=True):
        labelled = source != 0
        target[labelled] = target_values[np.searchsorted(source_values, source[labelled])]
    return result


def _resolve_placeholders(cases: Sequence[Mapping[int, str]]) -> dict[str, str]:
    """Return the bone name for each placeholder, such as `label 3`, that other cases name unambiguously."""
    entries = {(value, name) for names in cases for value, name in names.items()}
    named = {(value, name) for value, name in entries if parse_placeholder_value(name) is None}
    placeholders = {normalize_name(name) for _, name in entries - named}
    if all(len(names) == 1 for names in cases) and len({normalize_name(name) for _, name in named}) <= 1:
        return dict.fromkeys(placeholders, min((name for _, name in named), default=ANY_BONE))
    keys_by_case = [{normalize_name(name) for name in names.values()} for names in cases]
    resolved_names = {}
    for placeholder in placeholders:
        candidates = sorted(name for value, name in named if value == parse_placeholder_value(placeholder))
        keys = {normalize_name(name) for name in candidates}
        is_taken = any(placeholder in case and keys & case for case in keys_by_case)
        has_one_value = len({value for value, name in named if normalize_name(name) in keys}) == 1
        if len(keys) == 1 and has_one_value and keys != {ANY_BONE} and not is_taken:
            resolved_names[placeholder] = candidates[0]
    return resolved_names


def _assign_values(case_counts: Counter[tuple[int, str]]) -> dict[str, int]:
    """Assign each bone a distinct value, given the number of cases with each (value, bone) pair."""
    values: dict[str, int] = {}
    for value, key in sorted(case_counts, key=lambda pair: (-case_counts[pair], pair)):
        if key not in values and value not in values.values():
            values[key] = value
    used_values = {value for value, _ in case_counts}
    unused_values = (value for value in count(1) if value not in used_values)
    return values | dict(
        zip(sorted({key for _, key in case_counts} - set(values)), unused_values, strict=False)
    )
