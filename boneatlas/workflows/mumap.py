"""An attenuation map for a reconstruction package, from a CT or a pseudo-CT."""

from dataclasses import dataclass
from pathlib import Path

from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import MU_MAP_FORMATS, PATIENT_POSITIONS, check_kvp, resolve_kvp
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.volume import Volume
from boneatlas.io import interfile
from boneatlas.io.images import VolumeSource, check_writable_format, get_source_name, read_ct, write_volume
from boneatlas.io.pet import read_pet
from boneatlas.pet.clipping import restore_clipped_ct
from boneatlas.pet.conversion import compute_mu_map, describe_mu_map
from boneatlas.pet.coverage import check_map_coverage, check_pet_coverage
from boneatlas.workflows.run import Run

MAX_FWHM_MM = 30


@dataclass(frozen=True)
class MuMap(HasDiagnostics):
    """The result of `mumap`.

    Attributes:
        volume: The linear attenuation coefficients at 511 keV, in 1/cm.
        description: The text in the file's header, which states the unit and the conversion.
        diagnostics: The findings about the map. `warnings` has their messages.
    """

    volume: Volume
    description: str
    diagnostics: list[Diagnostic]


def mumap(
    ct: VolumeSource,
    out: Path | str | None = None,
    *,
    like: VolumeSource | None = None,
    kvp: int | None = None,
    format: str | None = None,
    fwhm_mm: float | None = None,
    position: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> MuMap:
    """Convert a CT or a pseudo-CT to a PET attenuation map, by Carney's bilinear conversion.

    Args:
        ct: The image in HU: a file, a DICOM directory or a `Volume`.
        out: The file to write. By default nothing is written.
        like: A PET on whose grid the map is made. By default the map has the grid of `ct`. For STIR and
            CASToR, an oblique grid is replaced by an axial one that covers it.
        kvp: The tube voltage of the CT, from 70 to 150 kV. The default is the voltage that a DICOM CT or a
            pseudo-CT states, or else 120.
        format: `nifti`, `stir` or `castor`. By default the extension of `out` decides: `.hv` is STIR, `.hdr`
            is CASToR, and anything else is written by `write_volume`.
        fwhm_mm: The resolution to which the map is smoothed, from 0 to 30 mm. The default is the map's
            voxel size.
        position: The patient position for STIR and CASToR: `HFS`, `HFP`, `FFS` or `FFP`. The default is
            that in the header of `like` or of `ct`. It is required if neither states one.
        overwrite: Whether an existing file is replaced.
        progress: A callback that receives the current stage and the fraction that is complete.

    Returns:
        The map, with its description and diagnostics.

    Raises:
        InputError: An image or an option cannot be used, `ct` is clipped or lacks part of the body in
            `like`, or the format needs a patient position and none is known.
        OutputError: `out` cannot be written, or exists and `overwrite` is false.
    """
    check_kvp(kvp)
    if fwhm_mm is not None and not 0 <= fwhm_mm <= MAX_FWHM_MM:
        raise InputError(f"The smoothing cannot be {fwhm_mm} mm. Give a width from 0 to {MAX_FWHM_MM} mm.")
    output_path = Path(out) if out else None
    file_format = _resolve_format(format, output_path)
    with Run("mumap", inputs=(ct, like), overwrite=overwrite, progress=progress) as run:
        staged_path = run.open_file(output_path) if output_path else None
        with run.track_stage("reading", "Reading the images", 0.4):
            ct_name = get_source_name(ct, "the CT")
            ct_volume = restore_clipped_ct(read_ct(ct), get_source_name(ct, "The CT"))
            pet = None if like is None else read_pet(like)
            if pet:
                run.record.diagnostics += check_pet_coverage(pet, ct_volume.grid, ct_name)
        with run.track_stage("conversion", "Converting", 1):
            grid, kvp = pet.grid if pet else ct_volume.grid, resolve_kvp(kvp, ct_volume.metadata.kvp)
            if file_format != "nifti":
                grid = interfile.create_axis_aligned_grid(grid if pet else grid.upright())
            mu_map, description = compute_mu_map(ct_volume, grid, kvp, fwhm_mm), describe_mu_map(kvp)
            if pet:
                check_map_coverage(pet, mu_map, ct_name)
        if file_format != "nifti":
            position = _resolve_position(position, [pet, ct_volume])
            description += f", patient position {position}"
            write_interfile = interfile.write_stir if file_format == "stir" else interfile.write_castor
            if staged_path:
                write_interfile(mu_map, staged_path, position, description)
        elif staged_path:
            write_volume(mu_map, staged_path, {"description": description})
    return MuMap(mu_map, description, run.record.diagnostics)


def _resolve_format(file_format: str | None, output_path: Path | None) -> str:
    """Return `file_format` or the format that the extension implies, and check `output_path` against it."""
    if file_format is None:
        formats = {extensions.header: package for package, extensions in interfile.EXTENSIONS.items()}
        file_format = formats.get(output_path.suffix if output_path else "", "nifti")
    if file_format not in MU_MAP_FORMATS:
        raise InputError(f"There is no format '{file_format}'. Choose from {', '.join(MU_MAP_FORMATS)}.")
    if output_path and file_format == "nifti":
        check_writable_format(output_path)
    elif output_path:
        interfile.check_header_name(output_path, file_format)
    return file_format


def _resolve_position(position: str | None, images: list[Volume | None]) -> str:
    """Return `position`, or else the first patient position that the metadata of `images` states."""
    stated_positions = (image.metadata.patient_position for image in images if image)
    position = position or next(filter(None, stated_positions), None)
    if position not in PATIENT_POSITIONS:
        cause = (
            f"have no patient position {position!r}"
            if position
            else "need the patient position, and no image states it"
        )
        raise InputError(f"STIR and CASToR {cause}. Set `position` to one of {', '.join(PATIENT_POSITIONS)}.")
    return position
