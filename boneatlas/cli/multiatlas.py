"""The arguments and the output that the multi-atlas commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boneatlas.cli.options import add_kvp_argument
from boneatlas.cli.output import CommandOutput
from boneatlas.common.options.fusion import (
    DEFAULT_METHOD,
    FUSION_METHODS,
    METHODS,
    FusionMethod,
    FusionSettings,
)
from boneatlas.common.options.registration import (
    DEFAULT_METRIC,
    DEFAULT_PREPROCESSING,
    DEFAULT_REGISTRATION,
    METRICS,
    PREPROCESSINGS,
    REGISTRATION_METHODS,
    RegistrationMethodEntry,
)

if TYPE_CHECKING:
    from boneatlas.multiatlas.segment import Segmentation


def add_exclude_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="CASE",
        help="Exclude the case with this name from the library. The option can be repeated.",
    )


def add_library_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--atlases",
        type=Path,
        required=True,
        metavar="DIR",
        help="The atlas library: a directory with one subdirectory per case, which contains an MR and "
        "either a label map or a CT.",
    )
    add_exclude_argument(parser)


def add_registration_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--registration",
        choices=REGISTRATION_METHODS,
        default=DEFAULT_REGISTRATION,
        help="The method that registers each atlas to the target. The default is %(default)s. "
        + _describe_methods(REGISTRATION_METHODS.values()),
    )
    parser.add_argument(
        "--metric",
        choices=METRICS,
        default=DEFAULT_METRIC,
        help="The image similarity metric of bone-guided registration. The default is %(default)s, the "
        "normalized cross-correlation of contrast and edge features.",
    )
    parser.add_argument(
        "--preprocess",
        dest="preprocessing",
        choices=PREPROCESSINGS,
        default=DEFAULT_PREPROCESSING,
        help="The preprocessing of the MR images. The preset named paper applies anisotropic diffusion, N4 "
        "bias field correction and histogram matching. The default is %(default)s.",
    )


def add_fusion_arguments(parser: argparse.ArgumentParser, default_description: str = DEFAULT_METHOD) -> None:
    parser.add_argument(
        "--method",
        choices=METHODS,
        help=f"The label fusion method. The default is {default_description}. "
        + _describe_methods(FUSION_METHODS),
    )
    parser.add_argument(
        "--window",
        dest="window_mm",
        type=float,
        metavar="MM",
        help="The side length of the local methods' window, in millimetres. Each method has its own default.",
    )
    parser.add_argument(
        "--beta",
        type=float,
        default=FusionSettings.beta,
        help="The exponent of the weights of l-shp. A larger value favours the atlases that resemble the "
        "others more strongly. The default is %(default)s.",
    )
    add_kvp_argument(parser)
    parser.add_argument(
        "--review",
        action="store_true",
        help="Also write a map of the disagreement between the atlases, and list the most uncertain regions.",
    )


def get_registration_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "registration": arguments.registration,
        "metric": arguments.metric,
        "preprocessing": arguments.preprocessing,
    }


def get_fusion_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return `settings`, and `method` only if it was given, so that each function keeps its own default."""
    method = {"method": arguments.method} if arguments.method else {}
    return method | {"settings": FusionSettings(arguments.window_mm, arguments.beta)}


def get_segmentation_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of the functions that fuse a library into a result directory."""
    names = ("exclude", "kvp", "review", "overwrite")
    return get_fusion_keywords(arguments) | {name: getattr(arguments, name) for name in names}


def summarize_segmentation(result: "Segmentation", output_directory: Path) -> CommandOutput:
    used_count, atlas_count = sum(atlas.used for atlas in result.atlases), len(result.atlases)
    return CommandOutput(
        details=[f"Quality: {result.quality}"],
        conclusion=f"Fused {used_count} of {atlas_count} atlases. Wrote the results to {output_directory}",
        results={"quality": result.quality, "atlases": result.atlases},
        diagnostics=result.diagnostics,
    )


def _describe_methods(methods: Iterable[FusionMethod | RegistrationMethodEntry]) -> str:
    """Join the registry's descriptions, escaped for argparse's %-formatting."""
    return " ".join(f"{method.name}: {method.description}" for method in methods).replace("%", "%%")
