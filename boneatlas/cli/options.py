"""Arguments that several commands share. Each `dest` is the keyword of the corresponding Python function."""

import argparse
from pathlib import Path

from boneatlas.common.options.pet import DEFAULT_KVP, MAX_KVP, MIN_KVP


def parse_positive_integer(text: str) -> int:
    if not text.strip().removeprefix("+").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be an integer of 1 or more")
    return int(text)


def add_output_arguments(
    parser: argparse.ArgumentParser, metavar: str, description: str, *, required: bool = True
) -> None:
    parser.add_argument("--out", type=Path, required=required, metavar=metavar, help=description)
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing result.")


def add_kvp_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kvp",
        type=int,
        metavar="KV",
        help=f"The tube voltage of the CT images, from {MIN_KVP} to {MAX_KVP} kV, which determines the "
        "conversion from HU to attenuation. By default, each CT has the voltage that its header states, or "
        f"else {DEFAULT_KVP}.",
    )


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="Distribute the cases over the workers of the Dask scheduler at ADDRESS. By default, they are "
        "processed on this computer.",
    )


def add_articulated_atlas_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--atlas",
        type=Path,
        metavar="FILE",
        help="An articulated atlas from the train command. The default is the built-in head-and-neck atlas.",
    )
