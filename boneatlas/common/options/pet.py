"""The options of attenuation maps. The parsers and Slicer import this, so it imports no dependency."""

from typing import NamedTuple

from boneatlas.common.errors import InputError


class CarneyBoneSegment(NamedTuple):
    """Above `break_hu`, the attenuation at 511 keV is `slope * (HU + 1000) + intercept`, in 1/cm."""

    slope: float
    intercept: float
    break_hu: int


# The upper segment of the bilinear conversion at each tube voltage in kVp, from Carney et al.,
# Medical Physics 2006, doi 10.1118/1.2174132.
CARNEY_BONE_SEGMENTS = {
    80: CarneyBoneSegment(3.64e-5, 6.26e-2, 50),
    100: CarneyBoneSegment(4.43e-5, 5.44e-2, 52),
    110: CarneyBoneSegment(4.92e-5, 4.88e-2, 43),
    120: CarneyBoneSegment(5.10e-5, 4.71e-2, 47),
    130: CarneyBoneSegment(5.51e-5, 4.24e-2, 37),
    140: CarneyBoneSegment(5.64e-5, 4.08e-2, 30),
}
KVP_VALUES = tuple(CARNEY_BONE_SEGMENTS)
# The curves are interpolated between the voltages of the table, and extrapolated by at most 10 kV.
MIN_KVP, MAX_KVP = 70, 150
# The voltage of a CT that states none, and that of a pseudo-CT unless the user gives the atlases' voltage.
DEFAULT_KVP = 120
# The errors at which the colour scales of the error maps saturate.
SUV_COLOUR_LIMIT_PERCENT = 20
MU_COLOUR_LIMIT_PER_CM = 0.05
MU_MAP_FORMATS = ("nifti", "stir", "castor")
# The DICOM terms for head first or feet first, and supine or prone.
PATIENT_POSITIONS = ("HFS", "HFP", "FFS", "FFP")


def check_kvp(kvp: float | None) -> None:
    """Raise `InputError` if there is no conversion for `kvp`. None leaves the voltage to the image."""
    if kvp is not None and not MIN_KVP <= kvp <= MAX_KVP:
        raise InputError(
            f"There is no conversion for CT at {kvp:g} kVp. "
            f"Set `kvp` to a voltage from {MIN_KVP} to {MAX_KVP}."
        )


def resolve_kvp(kvp: int | None, stated_kvp: float | None) -> int:
    """Return the user's `kvp`, or else the `stated_kvp` of the image's header, or else `DEFAULT_KVP`."""
    resolved = round(stated_kvp or DEFAULT_KVP) if kvp is None else kvp
    check_kvp(resolved)
    return resolved
