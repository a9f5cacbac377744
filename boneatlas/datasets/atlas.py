"""An atlas: the labelled bones of one subject, with any images of that subject."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from boneatlas.common.errors import InputError
from boneatlas.core.volume import LabelMap, Volume


class Modality(StrEnum):
    """A kind of image in an atlas. Each value is also the stem of the image's file in a case directory."""

    MR = auto()
    CT = auto()


@dataclass(frozen=True, eq=False)
class Atlas:
    """The labelled bones of one subject, with any images of that subject.

    The volumes share one patient coordinate system, but each may have its own grid.

    Attributes:
        name: The name that identifies the atlas in results, and that its warped copy's directory gets.
        labels: The bones. Those of different atlases are matched by their names, not by their values.
        images: The subject's images by modality, `"mr"` or `"ct"` (in HU). Each is optional. Registration
            needs the MR, and a pseudo-CT needs the CT.
        valid_mask: True where `labels` is known. Outside the mask and its grid the atlas has no vote.
            The default, None, means that `labels` is known throughout the images.

    Raises:
        InputError: `images` has a key that is not a modality, or one of the volumes is not a `Volume`.
    """

    name: str
    labels: LabelMap
    images: Mapping[str, Volume] = field(default_factory=dict)
    valid_mask: Volume | None = None

    def __post_init__(self) -> None:
        for modality in self.images:
            if modality not in Modality:
                raise InputError(
                    f"Atlas {self.name} has an image of the unknown modality {modality!r}. "
                    f"Choose from {', '.join(Modality)}."
                )
        masks = {} if self.valid_mask is None else {"valid_mask": self.valid_mask}
        for role, volume in {"labels": self.labels, **self.images, **masks}.items():
            if not isinstance(volume, Volume):
                raise InputError(
                    f"Atlas {self.name} has a {type(volume).__name__} as its {role}. "
                    "Give a Volume, such as one that read_volume or read_labels returns."
                )

    @property
    def mr(self) -> Volume | None:
        """The MR image, or None if the atlas has none."""
        return self.images.get(Modality.MR)

    @property
    def ct(self) -> Volume | None:
        """The CT image in HU, or None if the atlas has none."""
        return self.images.get(Modality.CT)
