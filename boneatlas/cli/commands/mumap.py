"""Convert a CT or a pseudo-CT to a PET attenuation map.

The map contains linear attenuation coefficients at 511 keV, in 1/cm.
"""

import argparse
from pathlib import Path

from boneatlas.cli.options import add_kvp_argument, add_output_arguments
from boneatlas.cli.output import CommandOutput
from boneatlas.common.options.pet import MU_MAP_FORMATS, PATIENT_POSITIONS
from boneatlas.common.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ct",
        type=Path,
        metavar="CT",
        help="The CT or pseudo-CT in HU, as an image file or a DICOM directory.",
    )
    add_output_arguments(
        parser, "FILE", "The output file: .nii.gz for NIfTI, .hv for STIR or .hdr for CASToR."
    )
    parser.add_argument(
        "--like",
        type=Path,
        metavar="PET",
        help="Resample the map to the voxel grid of this PET. By default, it has the CT's grid.",
    )
    add_kvp_argument(parser)
    parser.add_argument(
        "--format",
        choices=MU_MAP_FORMATS,
        help="The file format. By default, the extension of --out determines it.",
    )
    parser.add_argument(
        "--fwhm",
        dest="fwhm_mm",
        type=float,
        metavar="MM",
        help="Smooth the map to this resolution, given as the full width at half maximum in millimetres. "
        "The default is the voxel size.",
    )
    parser.add_argument(
        "--position",
        choices=PATIENT_POSITIONS,
        help="The patient position, which STIR and CASToR need. The default is the position that the header "
        "of the PET or of the CT states.",
    )


def run_command(arguments: argparse.Namespace, progress: Progress) -> CommandOutput:
    from boneatlas.workflows.mumap import mumap

    result = mumap(
        arguments.ct,
        arguments.out,
        like=arguments.like,
        kvp=arguments.kvp,
        format=arguments.format,
        fwhm_mm=arguments.fwhm_mm,
        position=arguments.position,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return CommandOutput(
        details=[result.description],
        conclusion=f"Wrote {arguments.out}",
        results={"description": result.description},
        diagnostics=result.diagnostics,
    )
