"""The provenance of a patient's result in a cohort: the inputs, settings and code that `run.json` records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boneatlas.common.files.records import RunRecord
from boneatlas.common.options.registration import DEFAULT_METRIC
from boneatlas.datasets.digests import compute_digest

# The code digest that is part of every `fingerprint` in an unversioned `run.json`.
UNVERSIONED_CODE_DIGEST = "c5e76b3338cbe82b1c4dd0d47fd31286ec8a4e6139b1dcbeda8266fe324ee2d9"

type Identity = tuple[object, str]
"""File names and the digest of the files, from `identify_image` or `identify_case`."""


@dataclass(frozen=True)
class Provenance:
    """The inputs, settings and code that a cohort run applies to every patient.

    `settings` has the layout of `settings` in a patient's `run.json`. `atlases` maps each case name
    of the library, in order, to its identity.
    """

    settings: dict[str, Any]
    review: bool
    atlases: Mapping[str, Identity]
    code_digest: str

    def create_record_fields(self, mr: Identity) -> dict[str, str]:
        """Return the `run.json` fields that identify a result for the image `mr`."""
        return {"input_digest": self._compute_input_digest(mr), "code_digest": self.code_digest}

    def has_same_inputs(self, record: RunRecord, mr: Identity) -> bool:
        """Return whether the result in `record` was made from `mr` with these atlases and settings."""
        # A record without a metric was made with the default one.
        settings = {"metric": DEFAULT_METRIC, **record.settings}
        if any(self.settings.get(name) != value for name, value in settings.items()):
            return False
        if "fingerprint" in record.results:
            return bool(
                record.results["fingerprint"] == self._compute_unversioned_fingerprint(record.settings, mr)
            )
        return record.results.get("input_digest") == self._compute_input_digest(mr)

    def has_same_code(self, record: RunRecord) -> bool:
        """Return whether the result in `record` was made by the code that is running now."""
        return record.results.get("code_digest") == self.code_digest

    def _compute_input_digest(self, mr: Identity) -> str:
        return compute_digest(self.review, self.atlases, mr)

    def _compute_unversioned_fingerprint(self, settings: Mapping[str, Any], mr: Identity) -> str:
        """Recompute the single digest of inputs, settings and code that an unversioned record holds."""

        def compute_fingerprint(*values: object) -> str:
            return compute_digest(UNVERSIONED_CODE_DIGEST, *values)

        preprocessing = _DataclassText("Preprocessing", settings["preprocessing"])
        cache_files: dict[str, str] = {}
        reference = None
        for name, (file_names, digest) in self.atlases.items():
            if settings["preprocessing"]["match_histograms"] and not reference:
                reference = f"{compute_fingerprint(preprocessing, file_names, None, digest)}.npz"
            cache_files[name] = f"{compute_fingerprint(preprocessing, file_names, reference, digest)}.npz"
        keywords = {
            "registration": settings["registration"],
            "exclude": settings["exclude"],
            "review": self.review,
            "method": settings["method"],
            "settings": _DataclassText(
                "FusionSettings", {key: settings[key] for key in ("window_mm", "beta", "iterations")}
            ),
            "kvp": settings["kvp"],
            "preprocessing": preprocessing,
        }
        library = compute_fingerprint(keywords, list(cache_files.items()))
        return compute_fingerprint(library, compute_fingerprint(*mr))


@dataclass(frozen=True, repr=False)
class _DataclassText:
    """An object whose `repr` is that of a dataclass `class_name` with the values `fields`."""

    class_name: str
    fields: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"{self.class_name}({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"
