"""The CSV files of a leave-one-out study."""

from collections.abc import Callable, Sequence
from pathlib import Path

from boneatlas.common.files.tables import write_table
from boneatlas.workflows.crossval.result import CaseRow, ScoreRow, Study, group_by_method, summarize_measure
from boneatlas.workflows.crossval.scores import RegistrationScore

type Table = Sequence[Sequence[object]]
"""A header, and then the rows."""

# The column of each optional field of `ScoreRow`.
OPTIONAL_COLUMNS = {"bone": "bone", "window_mm": "window_mm", "atlas_count": "atlases"}

# The function that creates each file's table.
TABLE_FILES: dict[str, Callable[[Study], Table]] = {
    "accuracy.csv": lambda study: _tabulate_statistics(study.list_accuracy_rows()),
    "accuracy_by_case.csv": lambda study: _tabulate_scores(study.list_accuracy_rows()),
    "accuracy_by_bone.csv": lambda study: _tabulate_scores(study.list_bone_rows()),
    "pet.csv": lambda study: _tabulate_statistics(study.list_pet_rows()),
    "pet_by_case.csv": lambda study: _tabulate_scores(study.list_pet_rows()),
    "windows.csv": lambda study: _tabulate_scores(study.list_window_rows()),
    "atlas_counts.csv": lambda study: _tabulate_scores(study.list_atlas_count_rows()),
    "registrations.csv": lambda study: _tabulate_registrations(study),
    "cases.csv": lambda study: [CaseRow._fields, *study.list_case_rows()],
}


def write_study_tables(directory: Path, study: Study) -> None:
    """Write each of `TABLE_FILES` that has at least one row below its header."""
    for file_name, create_table in TABLE_FILES.items():
        table = create_table(study)
        if len(table) > 1:
            write_table(directory / file_name, table)


def _tabulate_scores(rows: Sequence[ScoreRow]) -> Table:
    if not rows:
        return []
    field_names = [name for name in OPTIONAL_COLUMNS if getattr(rows[0], name) is not None]
    return [
        ["case", "method", *(OPTIONAL_COLUMNS[name] for name in field_names), *rows[0].measures],
        *(
            [row.case, row.method, *(getattr(row, name) for name in field_names), *row.measures.values()]
            for row in rows
        ),
    ]


def _tabulate_statistics(rows: Sequence[ScoreRow]) -> Table:
    return [
        ["method", "measure", "mean", "sd", "targets"],
        *(
            [method, measure, *summarize_measure(method_rows, measure)]
            for method, method_rows in group_by_method(rows).items()
            for measure in method_rows[0].measures
        ),
    ]


def _tabulate_registrations(study: Study) -> Table:
    return [
        ["case", *RegistrationScore._fields],
        *(
            [name, *registration]
            for name, target in study.scores.items()
            for registration in target.registrations
        ),
    ]
