"""Choices: the suffix of a path, as in `scan.nii.gz#2`, that selects one of the volumes stored there."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from boneatlas.common.errors import InputError
from boneatlas.common.files.tables import is_comment, parse_integer, read_table

CHOICE_SEPARATOR = "#"
CHOICES_FILE = "choices.csv"
ROLE_HEADING = "role"
CHOICE_HEADING = "choice"
MAX_LISTED_VOLUMES = 40


def split_choice(source: Path | str) -> tuple[Path, str | None]:
    """Split `scan.nii.gz#2` into its path and the choice `2`. A path that exists is never split."""
    text = str(source)
    if not os.path.lexists(text):
        for index in range(len(text) - 1, 0, -1):
            path, separator, choice = text[:index], text[index], text[index + 1 :]
            if (
                separator == CHOICE_SEPARATOR
                and os.path.lexists(path)
                and not choice.startswith((os.sep, "/"))
            ):
                return Path(path), choice
    return Path(text), None


def select_volume_index(
    path: Path, descriptions: Sequence[str], choice: str | None, details: Sequence[str] = ()
) -> int:
    """Return the index of the volume that `choice` names, by its number from 1 or by its description.

    If `choice` does not identify one volume, the error lists the `descriptions` with their `details`.
    """
    if choice is None and len(descriptions) == 1:
        return 0
    key = _normalize_description(choice or "")
    if key.isdecimal() and 1 <= int(key) <= len(descriptions):
        return int(key) - 1
    matches = [
        index for index, text in enumerate(descriptions) if key and _normalize_description(text) == key
    ]
    if len(matches) == 1:
        return matches[0]
    lines = [
        f"  {CHOICE_SEPARATOR}{index + 1}  {text}" + (f" ({details[index]})" if details else "")
        for index, text in enumerate(descriptions[:MAX_LISTED_VOLUMES])
    ]
    cause = f"holds {len(descriptions)} volume{'s' * (len(descriptions) > 1)}"
    if choice is not None:
        cause += f", and {CHOICE_SEPARATOR}{choice} does not name one"
    remedy = (
        f'Choose one by adding its number to the path, as in "{path}{CHOICE_SEPARATOR}1". '
        f"For a case directory, put a row such as mr,1 in its {CHOICES_FILE}."
    )
    raise InputError("\n".join([f"{path} {cause}:", *lines, remedy]))


def read_choices(path: Path, roles: Collection[str]) -> dict[str, str]:
    """Read a table with rows such as `mr,2`, and return the choice for each of the `roles` that it lists.

    If the table has a header, its columns may be in any order, and the rows above the header are ignored.
    """
    rows = read_table(path)
    header_line, role_column, choice_column = _find_choices_layout(rows)
    choices: dict[str, str] = {}
    for line, row in rows.items():
        role = row[role_column].lower() if role_column < len(row) else ""
        is_title = line <= header_line or row == rows.get(header_line)
        if role not in roles and (is_title or is_comment(row)):
            continue
        if role not in roles or choice_column >= len(row):
            raise InputError(
                f"{path}, line {line}: this is not a choice of volume. Write rows such as mr,2 or ct,1."
            )
        choice = row[choice_column].removeprefix(CHOICE_SEPARATOR)
        choice = str(parse_integer(choice) or choice)
        if choices.setdefault(role, choice) != choice:
            raise InputError(
                f'{path}, line {line}: {role} is both "{choices[role]}" and "{choice}". Keep one.'
            )
    return choices


def _find_choices_layout(rows: Mapping[int, list[str]]) -> tuple[int, int, int]:
    """Return the line of the header, or 0 without one, and the columns of the roles and of the choices."""
    for line, row in rows.items():
        headings = [cell.lstrip("# ").lower() for cell in row]
        if ROLE_HEADING in headings:
            role_column = headings.index(ROLE_HEADING)
            if CHOICE_HEADING in headings:
                return line, role_column, headings.index(CHOICE_HEADING)
            return line, role_column, role_column + 1
    return 0, 0, 1


def _normalize_description(description: str) -> str:
    # A choice is part of a path, in which Windows converts the slash of `T1 W/O` to a backslash.
    return " ".join(description.casefold().split()).replace("\\", "/")
