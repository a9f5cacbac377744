"""The interface of a method that registers an atlas to a target image.

To add a method, write a class that satisfies `RegistrationMethod`, and add an entry for it to
`REGISTRATION_METHODS` in `boneatlas.common.options.registration`.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from boneatlas.common.options.registration import DEFAULT_METRIC, check_registration, get_registration_entry
from boneatlas.core.volume import Volume
from boneatlas.registration.features import FeaturePyramid
from boneatlas.registration.sampling import AtlasSamples
from boneatlas.registration.transforms.deformation import Deformation


@dataclass(frozen=True)
class MovingAtlas:
    """The data of an atlas that a method may use. Each part is loaded only if the method asks for it.

    Attributes:
        load_samples: Returns the result of `sample_atlas`.
        load_image: Returns the atlas's intensity image.
        load_valid_mask: Returns the mask, on any grid, of the region in which the image is valid.
    """

    load_samples: Callable[[], AtlasSamples]
    load_image: Callable[[], Volume]
    load_valid_mask: Callable[[], Volume]


@dataclass(frozen=True)
class FixedTarget:
    """The image that the atlases are registered to, and the result of `compute_image_features` for it."""

    image: Volume
    features: FeaturePyramid


@dataclass(frozen=True)
class RegistrationResult:
    """The outcome of registering one atlas.

    Attributes:
        target_to_atlas: The deformation on `create_control_grid` of the target's grid. It is None if the
            registration failed.
        score: The similarity of the atlas and the target around the atlas's bone, which is at most 1.
        failure: The reason why there is no deformation.
    """

    target_to_atlas: Deformation | None
    score: float
    failure: str | None = None


class RegistrationMethod(Protocol):
    """An algorithm that registers atlases to a target. Several threads call one instance at once."""

    @property
    def config(self) -> object:
        """The frozen dataclass of tuning parameters, which `run.json` records."""

    def register_atlas(self, atlas: MovingAtlas, target: FixedTarget) -> RegistrationResult:
        """Register `atlas` to `target`. A failure of this one pair is a result, not an exception."""


def create_registration_method(name: str, metric: str = DEFAULT_METRIC) -> RegistrationMethod:
    """Return the method `name` with `metric`, or raise `InputError` if there is no such combination."""
    check_registration(name, metric)
    entry = get_registration_entry(name)
    create_method = pkgutil.resolve_name(entry.entry_point)
    return create_method(metric) if entry.supports_metric else create_method()
