"""CSV files, in the forms in which spreadsheets open and save them.

Slicer's own process imports this module, so it uses only the standard library.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from boneatlas.common.anatomy import normalize_name, standardize_name
from boneatlas.common.errors import InputError

DELIMITERS = ",;\t|"
NAMES_FILE = "labels.csv"
# In order of priority. `label` is last, because it heads the values in some tables and the names in others.
VALUE_HEADINGS = ("value", "labelvalue", "label value", "id", "label id", "index", "number", "label")
NAME_HEADINGS = ("name", "label name", "labelname", "bone", "structure", "segment", "label")

# Three decimals are excluded, because `1.200` may have a thousands separator.
_INTEGER_PATTERN = re.compile(r"'?\+?(\d+([.,]0{1,2})?|\d(\.\d+)?E\+?\d\d?)", re.IGNORECASE)
# A spreadsheet's error values, such as #N/A and #REF!, are not comments.
_COMMENT_PATTERN = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
# A spreadsheet evaluates such text as a formula, unless an apostrophe precedes it.
_FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_SEPARATOR_HINT_PATTERN = re.compile(r'^"?sep=.*', re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


class _NamesLayout(NamedTuple):
    """Where a table of label names has its data. `header_line` is 0 if it has no header."""

    header_line: int
    value_column: int
    name_column: int


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows`, including any header. Text stays text in a spreadsheet, and None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    # Excel needs the byte order mark to read UTF-8. ASCII is simpler for other programs without it.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    path.write_bytes(text.getvalue().encode(encoding, errors="backslashreplace"))


def read_table(path: Path) -> dict[int, list[str]]:
    """Return the stripped cells of each non-empty row, keyed by its line number from 1."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        lines = text.splitlines(keepends=True)
        # Excel's first line `sep=;` is not a row. It stays empty, so that the line numbers are unchanged.
        lines[:1] = [_SEPARATOR_HINT_PATTERN.sub("", line) for line in lines[:1]]
        delimiter = max(DELIMITERS, key=lambda candidate: sum(candidate in line for line in lines))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(reader.line_num, [_unescape_formula(cell).strip() for cell in row]) for row in reader]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotation marks.") from error
    return {line: row for line, row in rows if any(row)}


def read_names(path: Path) -> dict[int, str]:
    """Return the name of each label value. Titles, comments, other columns and the value 0 are ignored."""
    rows = read_table(path)
    header_line, value_column, name_column = _find_names_layout(path, rows)
    names: dict[int, str] = {}
    for line, row in rows.items():
        if line <= header_line or is_comment(row) or row == rows.get(header_line):
            continue
        cell, name = (row[column] if column < len(row) else "" for column in (value_column, name_column))
        value = parse_integer(cell)
        if not name or value == 0:
            continue
        if value is None:
            raise InputError(
                f'{path}, line {line}: "{cell}" is not a label value. Give each name an integer.'
            )
        first_name = names.setdefault(value, standardize_name(name))
        if normalize_name(first_name) != normalize_name(name):
            raise InputError(
                f'{path}, line {line}: the value {cell} is both "{first_name}" and "{name}". Keep one.'
            )
    if not names and len(rows) != 1:
        raise InputError(f"{path} names no label. Add rows such as 1,C1 under value,name, or delete it.")
    return names


def write_names(names: Mapping[int, str], path: Path) -> None:
    """Write the table of label names that `read_names` reads, in the order of the values."""
    write_table(path, [("value", "name"), *sorted(names.items())])


def is_comment(row: list[str]) -> bool:
    """Return whether a row of `read_table` starts with `#`."""
    return bool(_COMMENT_PATTERN.match(row[0]))


def parse_integer(cell: str) -> int | None:
    """Return the non-negative integer that a spreadsheet saved as `3`, `3,0` or `3E+00`, or else None."""
    match = _INTEGER_PATTERN.fullmatch(cell)
    value = float(match[1].replace(",", ".")) if match else math.nan
    return int(value) if value.is_integer() else None


def _find_names_layout(path: Path, rows: Mapping[int, list[str]]) -> _NamesLayout:
    for line, row in rows.items():
        headings = [normalize_name(cell.lstrip("#")) for cell in row]
        value_columns = [headings.index(heading) for heading in VALUE_HEADINGS if heading in headings]
        name_columns = [headings.index(heading) for heading in NAME_HEADINGS if heading in headings]
        if value_columns and name_columns and value_columns[0] != name_columns[0]:
            return _NamesLayout(line, value_columns[0], name_columns[0])
    data_rows = [row for row in rows.values() if not is_comment(row)]
    for column in (0, 1):
        if all(len(row) == 2 and _INTEGER_PATTERN.fullmatch(row[column]) for row in data_rows):
            return _NamesLayout(0, column, 1 - column)
    raise InputError(f"{path} has no columns headed value and name. Make its first line: value,name")


def _escape_formula(cell: object) -> object:
    is_formula = (
        isinstance(cell, str) and _FORMULA_PATTERN.match(cell) and not _NUMBER_PATTERN.fullmatch(cell)
    )
    return f"'{cell}" if is_formula else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell
