"""The registries of registration methods and image metrics, and the names of the preprocessing presets.

Slicer's own process imports this module, so it uses only the standard library. An entry names its
implementation as "module:member", which is imported on first use.
"""

from dataclasses import dataclass

from boneatlas.common.errors import InputError


@dataclass(frozen=True)
class RegistrationMethodEntry:
    """The description of one `boneatlas.registration.method.RegistrationMethod`.

    Attributes:
        name: The value of the `registration` option.
        title: The name in menus.
        description: One sentence for help texts and tooltips.
        entry_point: The class that implements the method. It is constructed without arguments, unless
            `supports_metric` is true.
        min_best_score: The lowest acceptable score of a library's best atlas. Below it, the library does
            not show the target's anatomy.
        supports_orientation_check: Whether the method's scores are comparable with those of the
            bone-guided registrations that test a poorly matched target for a rotation by 180 degrees.
        supports_metric: Whether the user can choose the metric. If so, `entry_point` is called with its name.
    """

    name: str
    title: str
    description: str
    entry_point: str
    min_best_score: float
    supports_orientation_check: bool = False
    supports_metric: bool = False


REGISTRATION_METHODS = {
    entry.name: entry
    for entry in (
        RegistrationMethodEntry(
            name="bone",
            title="Bone-guided",
            description="A global search, then affine and free-form registration of the tissue near bone.",
            entry_point="boneatlas.registration.bone_guided.method:create_bone_guided_method",
            # This method optimizes the score itself, so even its failures score higher than elastix's.
            min_best_score=0.45,
            supports_orientation_check=True,
            supports_metric=True,
        ),
        RegistrationMethodEntry(
            name="elastix",
            title="elastix",
            description="Affine and B-spline registration by mutual information, which is much slower.",
            entry_point="boneatlas.registration.elastix_method:ElastixMethod",
            min_best_score=0.2,
        ),
    )
}
REGISTRATIONS = tuple(REGISTRATION_METHODS)
DEFAULT_REGISTRATION = "bone"

# Each value names a class that satisfies `FeatureMetric` and is constructed without arguments.
METRICS = {
    "feature-ncc": "boneatlas.registration.metrics.feature_ncc:FeatureNccMetric",
}
DEFAULT_METRIC = "feature-ncc"

PREPROCESSINGS = ("none", "paper")
DEFAULT_PREPROCESSING = "none"


def get_registration_entry(name: str) -> RegistrationMethodEntry:
    """Return the entry of the method `name`, or raise `InputError` if there is none."""
    if name not in REGISTRATION_METHODS:
        raise InputError(f"There is no registration '{name}'. Choose from {', '.join(REGISTRATION_METHODS)}.")
    return REGISTRATION_METHODS[name]


def get_metric_entry_point(name: str) -> str:
    """Return the entry point of the metric `name`, or raise `InputError` if there is none."""
    if name not in METRICS:
        raise InputError(f"There is no metric '{name}'. Choose from {', '.join(METRICS)}.")
    return METRICS[name]


def check_registration(registration: str, metric: str) -> None:
    """Raise `InputError` if either name is unknown, or if the method `registration` cannot use `metric`."""
    entry = get_registration_entry(registration)
    get_metric_entry_point(metric)
    if metric != DEFAULT_METRIC and not entry.supports_metric:
        raise InputError(
            f"The registration '{registration}' has its own metric, and cannot use '{metric}'. "
            f"Omit `metric`, or set `registration` to {DEFAULT_REGISTRATION}."
        )
