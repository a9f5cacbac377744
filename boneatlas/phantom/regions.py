"""The fields of view in which a phantom can be scanned."""

from typing import NamedTuple


class Region(NamedTuple):
    """A field of view.

    The axes of `shape` and `spacing_mm` point superior, posterior and left. `centre` is an LPS position in
    mm, and C1 lies near the origin.
    """

    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    centre: tuple[float, float, float]


REGIONS = {
    "neck": Region((188, 132, 160), (2.0, 2.0, 2.0), (0, -10, 2)),
    "torso": Region((224, 120, 168), (3.0, 2.5, 2.5), (0, 0, -430)),
    "whole-body": Region((207, 512, 512), (5.0, 1.2, 1.2), (0, 0, -328)),
}
