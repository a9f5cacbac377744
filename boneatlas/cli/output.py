"""The outcome of a command, in a form that serves both people and programs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boneatlas.common.diagnostics import Diagnostic, get_quality, get_warning_messages
from boneatlas.common.errors import BoneAtlasError
from boneatlas.common.keywords import replace_keywords

if TYPE_CHECKING:
    from boneatlas.articulated.fitting.assessment import FittedBone


class PartialFailureError(BoneAtlasError):
    """Some cases of a cohort or a study failed. The results of the other cases were written."""


@dataclass(frozen=True, kw_only=True)
class CommandOutput:
    """What a successful command reports.

    Attributes:
        details: The lines of text that precede the warnings.
        conclusion: The text that follows the warnings.
        results: The same information for programs. It must be serializable as JSON.
        diagnostics: The findings about the result.
    """

    details: Sequence[str] = ()
    conclusion: str
    results: Mapping[str, Any]
    diagnostics: Sequence[Diagnostic] = field(default_factory=list)

    def format_text(self, flags: Mapping[str, str]) -> str:
        """Return the text to print. In the warnings, `flags` replaces the keywords."""
        warnings = [
            f"Warning: {replace_keywords(message, flags)}"
            for message in get_warning_messages(self.diagnostics)
        ]
        return "\n".join([*self.details, *warnings, self.conclusion])


def summarize_fitted_bones(
    bones: "Sequence[FittedBone]", diagnostics: Sequence[Diagnostic], output_directory: Path
) -> CommandOutput:
    """Return the output of `adapt` or `propagate`, which lists each bone's state and confidence."""
    width = max(len(bone.name) for bone in bones)
    quality = get_quality(get_warning_messages(diagnostics))
    return CommandOutput(
        details=[
            *(f"{bone.name:<{width}}  {bone.state:<8}  confidence {bone.confidence:.2f}" for bone in bones),
            f"Quality: {quality}",
        ],
        conclusion=f"Wrote the results to {output_directory}",
        results={
            "quality": quality,
            "bones": [
                {"name": bone.name, "state": bone.state, "confidence": bone.confidence} for bone in bones
            ],
        },
        diagnostics=diagnostics,
    )
