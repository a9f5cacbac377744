"""The label table that several cases share."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.common.anatomy import normalize_name
from boneatlas.core.label_table import build_label_table, relabel
from support.volumes import create_label_row, create_placeholder_names


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([{5: "c1", 900: "x"}, {5: "C1"}], {5: "C1", 900: "x"}),
        ([{1: "C1", 2: "C2"}, {1: "C1", 2: "C2"}, {1: "skull", 2: "C1"}], {1: "C1", 2: "C2", 3: "skull"}),
        (
            [create_placeholder_names(1), create_placeholder_names(255), create_placeholder_names(255)],
            {255: "bone"},
        ),
        ([create_placeholder_names(255), {31: "mandible"}], {31: "mandible"}),
        ([create_placeholder_names(3), create_placeholder_names(1, 2, 3)], create_placeholder_names(1, 2, 3)),
        ([create_placeholder_names(1), create_placeholder_names(1, 2, 3)], create_placeholder_names(1, 2, 3)),
        ([create_placeholder_names(1, 2), {1: "L5", 2: "L4"}], {1: "L5", 2: "L4"}),
        ([create_placeholder_names(1, 2), {1: "bone"}], {1: "bone", 2: "label 2", 3: "label 1"}),
        ([{}, {}], {}),
    ],
)
def test_build_label_table_merges_names_of_cases(cases, expected):
    assert build_label_table(cases).names == expected


NAMES = st.sampled_from(["C1", "c1", "C2", "skull", "bone", "rib"])


CASES = st.dictionaries(st.sampled_from([1, 2, 3, 255, 70000]), NAMES | st.none(), min_size=1, max_size=4)


@given(st.lists(CASES, min_size=1, max_size=4))
def test_relabel_preserves_named_bones_in_any_case_order(generated_cases):
    cases = [{value: name or f"label {value}" for value, name in case.items()} for case in generated_cases]
    table = build_label_table(cases)
    assert table == build_label_table(cases[::-1])
    for case, names in zip(generated_cases, cases, strict=True):
        background, *values = relabel(create_label_row([0, *case], names), table).array.ravel().tolist()
        assert background == 0
        assert len(set(values)) == len({normalize_name(name) for name in names.values()})
        for original_name, value in zip(case.values(), values, strict=True):
            assert not original_name or normalize_name(table.names[value]) == normalize_name(original_name)
