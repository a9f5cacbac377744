"""The plan of a leave-one-out study. The parser imports this module, so it uses only the standard library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boneatlas.common.errors import InputError
from boneatlas.common.options.fusion import METHODS, FusionSettings, check_method, get_fusion_method
from boneatlas.common.options.pet import check_kvp


class FusionVariant(NamedTuple):
    """One way to fuse a target's atlases.

    Attributes:
        method: The name of the fusion method.
        window_mm: The size of a local method's window, or None for the method's default.
        atlas_count: The maximum number of atlases, or None for all of them.
    """

    method: str
    window_mm: float | None = None
    atlas_count: int | None = None

    @property
    def is_sweep(self) -> bool:
        """Whether the variant belongs to a parameter sweep, and not to the main accuracy table."""
        return self != FusionVariant(self.method)


# The field names are keys of `settings` in `run.json`.
@dataclass(frozen=True)
class StudyPlan:
    """What `crossval` measures. Every case is a target of every method, and a few also get the sweeps.

    Attributes:
        methods: The fusion methods to compare. The default is all of them.
        windows_mm: The window sizes, in millimetres, with which the local methods are run on the sweep
            targets. An empty sequence skips this sweep.
        atlas_counts: The numbers of atlases with which every method is run on the sweep targets. A number
            that is not below the size of the library is ignored, and an empty sequence skips this sweep.
        sweep_targets: The number of targets for the sweeps. They are evenly spaced in the order of names.
        pet: Whether the SUV bias is simulated for the cases that have a PET and a CT.
        kvp: The tube voltage of the CTs, from 70 to 150 kV. By default each CT is converted to 120 kV from
            the voltage that it states.

    Raises:
        InputError: A value is outside its range, or `methods` is empty or has an unknown name.
    """

    methods: Sequence[str] = METHODS
    windows_mm: Sequence[float] = (4, 8, 14, 22, 30)
    atlas_counts: Sequence[int] = (3, 5, 10, 15)
    sweep_targets: int = 5
    pet: bool = True
    kvp: int | None = None

    def __post_init__(self) -> None:
        for method in self.methods:
            check_method(method, has_images=True)
        for window_mm in self.windows_mm:
            FusionSettings(window_mm)  # The constructor checks the range.
        check_kvp(self.kvp)
        if not self.methods:
            raise InputError(f"There is no method to study. Choose from {', '.join(METHODS)}.")
        if not all(
            isinstance(count, int) and count >= 1 for count in (*self.atlas_counts, self.sweep_targets)
        ):
            raise InputError("`atlas_counts` and `sweep_targets` must be integers of at least 1.")
        # Equivalent plans are normalized to equal values, so that a study resumes with any of them.
        object.__setattr__(self, "methods", tuple(method for method in METHODS if method in self.methods))
        object.__setattr__(self, "windows_mm", tuple(sorted(set(map(float, self.windows_mm)))))
        object.__setattr__(self, "atlas_counts", tuple(sorted(set(self.atlas_counts))))

    def assign_variants(self, case_names: Sequence[str]) -> dict[str, list[FusionVariant]]:
        """Return the fusion variants of each target: its sweeps, if any, and then one for each method."""
        case_count = len(case_names)
        sweep_count = min(self.sweep_targets, case_count)
        sweep_names = {
            case_names[(2 * index + 1) * case_count // (2 * sweep_count)] for index in range(sweep_count)
        }
        window_sweep = [
            FusionVariant(method, window_mm=window_mm)
            for method in self.methods
            if get_fusion_method(method).is_local
            for window_mm in self.windows_mm
        ]
        atlas_count_sweep = [
            FusionVariant(method, atlas_count=atlas_count)
            for method in self.methods
            for atlas_count in self.atlas_counts
            if atlas_count < case_count - 1
        ]
        defaults = [FusionVariant(method) for method in self.methods]
        return {
            name: [*window_sweep, *atlas_count_sweep, *defaults] if name in sweep_names else defaults
            for name in case_names
        }
