"""The table that chooses among the volumes of a case's images."""

import pytest

from boneatlas.common.errors import InputError
from boneatlas.common.files.choices import read_choices

ROLES = ("mr", "ct")


@pytest.mark.parametrize(
    "text",
    [
        "mr,2\nct,Body 3.0\n",
        "sep=;\nSeries selection;\nchoice;role\n2;mr\nBody 3.0;ct\n",
        "sep=,\n# chosen by MR\nmr,2.0\nct,Body 3.0\n",
        ",note,role,choice\n,,mr,2\n,thin,ct,Body 3.0\n",
        "\ufeffRole;Choice\r\nMR;#2\r\n;\r\nCT; Body 3.0\r\nmr;2",
    ],
)
def test_read_choices_accepts_spreadsheet_variants(tmp_path, text):
    (tmp_path / "choices.csv").write_bytes(text.encode())
    assert read_choices(tmp_path / "choices.csv", ROLES) == {"mr": "2", "ct": "Body 3.0"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("mr,1\nMR,2\n", 'line 2: mr is both "1" and "2"'),
        ("mr,1\nt1,2\n", "line 2: this is not a choice"),
        ("mr\n", "line 1: this is not a choice"),
    ],
)
def test_read_choices_rejects_ambiguous_table(tmp_path, text, expected_message):
    (tmp_path / "choices.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_choices(tmp_path / "choices.csv", ROLES)
