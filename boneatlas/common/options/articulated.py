"""The options of the articulated atlas. Argument parsers import this module, so it needs only Python."""

from enum import StrEnum, auto


class Strategy(StrEnum):
    """The order in which the bones are fitted to the image."""

    DYNAMIC = auto()
    """The dynamic adaptation strategy: bones are activated one by one, starting with the root."""

    PLAIN = auto()
    """All bones are active from the start, as in Steger's baseline of plain gradient descent."""


STRATEGIES = tuple(strategy.value for strategy in Strategy)
MODALITIES = ("ct", "mr")
