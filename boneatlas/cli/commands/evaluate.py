"""Compute overlap and surface distance metrics of a label map against a reference.

The metrics are reported for the union of all bones and for each bone.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from boneatlas.cli.output import CommandOutput
from boneatlas.common.anatomy import remove_control_characters
from boneatlas.common.progress import Progress

# The column heading and the format specification of each metric.
COLUMNS = {
    "dice": ("Dice", ".3f"),
    "jaccard": ("Jaccard", ".3f"),
    "sensitivity": ("Sens.", ".3f"),
    "precision": ("Prec.", ".3f"),
    "relative_volume_difference_percent": ("Vol. %", "+.1f"),
    "mean_surface_distance_mm": ("MSD", ".2f"),
    "hausdorff_95_mm": ("HD95", ".1f"),
    "hausdorff_mm": ("HD", ".1f"),
    "distance_error_mm": ("DE", ".2f"),
}
FRAGMENT_TEMPLATES = "{fragments} ({large_fragments})", "{reference_fragments} ({reference_large_fragments})"
LEGEND = (
    "Vol.: difference from the reference's volume. In mm: mean surface distance (MSD), Hausdorff distance\n"
    "(HD) and its 95th percentile, distance error (DE). Fragments: all (above 0.5 ml). A dash: undefined."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "result", type=Path, metavar="RESULT", help="The label map to evaluate, or a result directory."
    )
    parser.add_argument(
        "reference",
        type=Path,
        metavar="REFERENCE",
        help="The reference: a label map, or a CT in HU whose voxels above 140 HU count as bone.",
    )
    parser.add_argument(
        "--mask",
        type=Path,
        metavar="FILE",
        help="Evaluate only where this image is above 0. By default, the whole image is evaluated.",
    )
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON instead of a table.")


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.evaluate import evaluate

    progress("Measuring", 0.0)
    scores = evaluate(arguments.result, arguments.reference, arguments.mask).as_dict()
    text = json.dumps(scores, indent=2, allow_nan=False) if arguments.json else _format_table(scores)
    return CommandOutput(conclusion=text, results=scores)


def _format_table(scores: dict[str, Any]) -> str:
    bones = scores["bones"] if len(scores["bones"]) > 1 else {}
    rows = [["", *(heading for heading, _ in COLUMNS.values()), "Fragments", "In ref."]]
    for name, metrics in [("overall", scores["overall"]), *bones.items()]:
        cells = [
            "-" if metrics[key] is None else format(metrics[key], format_spec)
            for key, (_, format_spec) in COLUMNS.items()
        ]
        fragment_cells = [template.format_map(metrics) for template in FRAGMENT_TEMPLATES]
        rows.append([remove_control_characters(name), *cells, *fragment_cells])
    name_width, *cell_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths)]) for name, *cells in rows
    ]
    return "\n".join([*lines, "", LEGEND])
