"""Discovery of the patients in a cohort's directory."""

from pathlib import Path

from boneatlas.common.errors import BoneAtlasError
from boneatlas.common.files.choices import split_choice
from boneatlas.datasets.cases import Case, find_cases
from boneatlas.io.file_names import is_hidden

# SynthRAD keeps its figures and spreadsheets in these directories, next to the patients.
IGNORED_DIRECTORIES = ("overview", "overviews")


def is_cohort(path: Path) -> bool:
    """Return whether `path`, which was given as an MR, is a directory of cases instead."""
    try:
        cases = find_cases(path, keep_invalid=True)
    except (BoneAtlasError, OSError):
        return False
    mr_paths = [split_choice(case.mr)[0] for case in cases if case.mr]
    # The DICOM export of a single scan often contains a directory named MR.
    return len(mr_paths) > 1 or any(mr_path.is_file() for mr_path in mr_paths)


def find_patients(cohort_directory: Path) -> list[Case]:
    """Return the cases, and an empty case for each sibling directory in which no image was recognized.

    Such a directory then fails with an error, so that a patient with misnamed files is not skipped silently.
    """
    cases = {case.name: case for case in find_cases(cohort_directory, keep_invalid=True)}
    for parent in sorted({case.directory.parent for case in cases.values()}):
        for directory in parent.iterdir():
            if (
                directory.is_dir()
                and not is_hidden(directory.name)
                and directory.name not in IGNORED_DIRECTORIES
            ):
                cases.setdefault(directory.name, Case(directory.name, directory))
    return [cases[name] for name in sorted(cases)]
