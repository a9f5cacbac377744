"""The registry of label fusion methods, and their settings.

Slicer's own process imports this module, so it uses only the standard library.

To add a method, write a subclass of `boneatlas.fusion.solver.BinaryFusionSolver` in a new module of
`boneatlas.fusion.methods`, and add an entry to `FUSION_METHODS`.
"""

from dataclasses import dataclass

from boneatlas.common.errors import InputError


@dataclass(frozen=True)
class FusionMethod:
    """A label fusion method, and the properties that decide how it is run.

    Attributes:
        name: The value of the option `method`.
        title: The name that a graphical interface shows.
        description: What the method is suitable for.
        entry_point: The method's solver class, as "module:member". It is imported on first use.
        needs_images: Whether the method reads the MR of the target and of each atlas.
        is_local: Whether the method weights atlases in a window, and so reads `FusionSettings.window_mm`.
        accepts_empty_atlases: Whether an atlas without bone takes part. It has no distance map, so
            methods that use distance maps exclude it.
        decides_outline_first: Whether the result for the union of all bones alone decides which voxels
            are bone. This suits a method whose scores for single bones are not comparable with the
            background's.
        extrapolates: Whether bone is extended into voxels that are outside every atlas's field of view.
    """

    name: str
    title: str
    description: str
    entry_point: str
    needs_images: bool = False
    is_local: bool = False
    accepts_empty_atlases: bool = False
    decides_outline_first: bool = False
    extrapolates: bool = False


FUSION_METHODS = [
    FusionMethod(
        name="vote",
        title="Majority vote (vote)",
        description="The simplest baseline. Thin bones may break up.",
        entry_point="boneatlas.fusion.methods.vote:MajorityVote",
        accepts_empty_atlases=True,
    ),
    FusionMethod(
        name="sba",
        title="Shape-based averaging (sba)",
        description="Gives smooth bones with few fragments. All atlases have the same weight.",
        entry_point="boneatlas.fusion.methods.sba:ShapeBasedAveraging",
    ),
    FusionMethod(
        name="g-simple",
        title="Global SIMPLE selection (g-simple)",
        description="Excludes atlases that disagree with the others. For libraries with a few poor cases.",
        entry_point="boneatlas.fusion.methods.global_simple:GlobalSimple",
    ),
    FusionMethod(
        name="g-staple",
        title="Global STAPLE weights (g-staple)",
        description="Weights each atlas as a whole by how well it agrees with the others.",
        entry_point="boneatlas.fusion.methods.global_staple:GlobalStaple",
        decides_outline_first=True,
    ),
    FusionMethod(
        name="l-staple",
        title="Local STAPLE weights (l-staple)",
        description="For atlases that each fit well in some regions and poorly in others.",
        entry_point="boneatlas.fusion.methods.local_staple:LocalStaple",
        is_local=True,
        decides_outline_first=True,
    ),
    FusionMethod(
        name="l-shp",
        title="Local shape similarity (l-shp)",
        description="Gives smooth shapes without using intensities. For atlases with another MR contrast.",
        entry_point="boneatlas.fusion.methods.local_shape:LocalShapeWeighting",
        is_local=True,
    ),
    FusionMethod(
        name="l-image",
        title="Local image similarity (l-image)",
        description="The default. Weights each atlas by the local similarity of its MR to the target's.",
        entry_point="boneatlas.fusion.methods.local_image:LocalImageWeighting",
        needs_images=True,
        is_local=True,
        decides_outline_first=True,
        extrapolates=True,
    ),
]

METHODS = tuple(method.name for method in FUSION_METHODS)
"""The names of all methods."""
LABEL_METHODS = tuple(method.name for method in FUSION_METHODS if not method.needs_images)
"""The names of the methods that need only label maps."""

DEFAULT_METHOD = "l-image"
DEFAULT_LABEL_METHOD = "vote"

MAX_WINDOW_MM = 200
# With a larger exponent, the weights of `l-shp` leave the range of float32.
MAX_BETA = 12


@dataclass(frozen=True)
class FusionSettings:
    """The settings of label fusion. A method ignores those that do not apply to it.

    Attributes:
        window_mm: The side length of the local methods' cubic window, in millimetres: above 0 and at most
            200. None selects the method's default, which is 30 for `l-staple` and 14 for `l-shp` and
            `l-image`.
        beta: The exponent of the weights of `l-shp`, from 0 to 12. At 0 all atlases have the same weight,
            and larger values favour the atlases that resemble the others more strongly.
        iterations: The number of iterations of SIMPLE and STAPLE. None selects the method's default,
            which is 12 for `g-simple` and 11 for `g-staple` and `l-staple`.

    Raises:
        InputError: A value is outside its range.
    """

    window_mm: float | None = None
    beta: float = 4.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        if self.window_mm is not None and not 0 < self.window_mm <= MAX_WINDOW_MM:
            raise InputError(
                f"The window cannot be {self.window_mm} mm. Give a size above 0, up to {MAX_WINDOW_MM}."
            )
        if not 0 <= self.beta <= MAX_BETA:
            raise InputError(f"Beta cannot be {self.beta}. Give a number from 0 to {MAX_BETA}.")
        if self.iterations is not None and not (isinstance(self.iterations, int) and self.iterations >= 1):
            raise InputError(f"Iterations cannot be {self.iterations}. Give an integer of at least 1.")


def get_fusion_method(name: str) -> FusionMethod:
    """Return the registry's entry for `name`, or raise `InputError` if there is none."""
    methods = {method.name: method for method in FUSION_METHODS}
    if name not in methods:
        raise InputError(f"There is no fusion method '{name}'. Choose from {', '.join(methods)}.")
    return methods[name]


def check_method(method: str, *, has_images: bool) -> None:
    """Raise `InputError` if `method` does not exist, or needs images and `has_images` is false."""
    if get_fusion_method(method).needs_images and not has_images:
        raise InputError(
            f"The method {method} needs the target's MR and each atlas's MR. "
            f"For label maps alone, choose from {', '.join(LABEL_METHODS)}."
        )
