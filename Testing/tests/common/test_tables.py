"""CSV tables as spreadsheets save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.common.errors import InputError
from boneatlas.common.files.tables import read_names, read_table, write_table


@pytest.mark.parametrize(
    "text",
    [
        "value,name\n3,C3\n12,left rib\n",
        "\ufeffValue;Name\r\n3;c3\r\n;\r\n12;left\xa0rib\r\n",
        "sep=;\nMy atlas\n\nname;colour;value\nvertebrae_C3;red;3,0\nleft rib;blue;1.2E+01",
        'value\tname\r0\tbackground\r3.0\t"C3 vertebra"\r12\t left rib \r',
        "# drawn in May\n3,C3\n12,left rib\n",
        "LabelValue,Name,Color_R\n3,C3,1\n12,left rib,0\n13,,0\n",
    ],
)
def test_read_names_accepts_spreadsheet_variants(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_names(tmp_path / "labels.csv") == {3: "C3", 12: "left rib"}


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"value,name\n1,C1\n#N/A,C2\n", 'line 3: "#N/A" is not a label value'),
        (b"value;name\n1.200;C1\n", 'line 2: "1.200" is not a label value'),
        (b"value,name\n1,C1\n1,C2\n", 'line 3: the value 1 is both "C1" and "C2"'),
        (b'value,name\n1,"C1\n2,C2\n', "quotation marks"),
        (b"a,b,c\n1,2,3\n", "no columns headed value and name"),
        (b"value,name\n1,f\xe9mur\n", "Save it as CSV UTF-8"),
        (b"", "names no label"),
    ],
)
def test_read_names_rejects_ambiguous_table(tmp_path, data, expected_message):
    (tmp_path / "labels.csv").write_bytes(data)
    with pytest.raises(InputError, match=expected_message):
        read_names(tmp_path / "labels.csv")


def test_write_table_escapes_formulas_but_not_numbers(tmp_path):
    write_table(tmp_path / "t.csv", [["=1+1", "@A1", "-x", "+1+1", -1.5, "-0.25", None, "plain"]])
    assert (tmp_path / "t.csv").read_text() == "'=1+1,'@A1,'-x,'+1+1,-1.5,-0.25,,plain\n"


@given(st.lists(st.text("='\"+-@,;|\t a1é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_write_table_round_trips_any_text(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    rows = [["value", "name"], *([str(number), text] for number, text in enumerate(texts))]
    write_table(path, rows)
    assert list(read_table(path).values()) == rows
