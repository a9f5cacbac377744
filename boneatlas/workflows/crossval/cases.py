"""Selection of the cases of a study: those that are valid, with each scan only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from boneatlas.common.progress import Progress
from boneatlas.datasets.atlas import Modality
from boneatlas.datasets.cases import Case
from boneatlas.datasets.duplicates import (
    DuplicateDetectionConfig,
    ScanSignature,
    compute_scan_signature,
    is_same_scan,
)
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.multiatlas.prepare import prepare_library
from boneatlas.multiatlas.preprocessing import Preprocessing
from boneatlas.workflows.executor import TaskExecutor


@dataclass(frozen=True)
class CaseSelection:
    """The cases that take part in a study, and those that do not.

    Attributes:
        cases: The selected cases.
        digests: The digest of each selected case's contents, by its name.
        duplicates: For each case that was excluded as a duplicate, the name of the case with the same scan.
        failures: The error message of each case that cannot serve as an atlas.
    """

    cases: list[Case]
    digests: dict[str, str]
    duplicates: dict[str, str]
    failures: dict[str, str]


def select_cases(
    cases: Sequence[Case], executor: TaskExecutor, config: DuplicateDetectionConfig, progress: Progress
) -> CaseSelection:
    """Exclude invalid cases and duplicates. Of several cases with the same scan, the first is selected.

    As an atlas, an invalid case would make every target fail, and a duplicate would segment its own scan.
    """
    tasks = {case.name: partial(_inspect_case, case, config) for case in cases}
    outcomes = executor.run_tasks(tasks, "Reading the cases", progress)
    signatures: dict[str, ScanSignature] = {}
    digests, duplicates = {}, {}
    for name, (digest, signature) in outcomes.results.items():
        originals = (other for other in signatures if is_same_scan(signature, signatures[other], config))
        if original := next(originals, None):
            duplicates[name] = original
        else:
            signatures[name], digests[name] = signature, digest
    return CaseSelection(
        [case for case in cases if case.name in digests], digests, duplicates, outcomes.failures
    )


def _inspect_case(
    case: Case, config: DuplicateDetectionConfig, progress: Progress
) -> tuple[str, ScanSignature]:
    """Prepare `case` as an atlas, which validates it, and return its digest and the signature of its MR."""
    progress("Reading", 0)
    [atlas] = prepare_library(AtlasLibrary.from_cases([case]), Preprocessing())
    return atlas.entry.key, compute_scan_signature(atlas.read_image(Modality.MR), config)
