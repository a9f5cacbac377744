"""The names and colours of bones."""

import colorsys
import re
import unicodedata
import zlib

VERTEBRAE = (
    *(f"C{level}" for level in range(1, 8)),
    *(f"T{level}" for level in range(1, 14)),
    *(f"L{level}" for level in range(1, 7)),
)
ANY_BONE = "bone"
# A CT voxel above this is bone (Arabi and Zaidi, 2016).
BONE_THRESHOLD_HU = 140
# Above this value a voxel is bone whatever the outline of its label, which partial volumes make uncertain.
DENSE_BONE_THRESHOLD_HU = 400
# Labels that omit more than this fraction of a CT's dense bone do not describe the whole skeleton.
MAX_UNLABELLED_BONE_FRACTION = 0.05
KNOWN_BONES = (ANY_BONE, "skull", "mandible", "hyoid", *VERTEBRAE, "sacrum")

_KNOWN_BY_KEY = {name.casefold(): name for name in KNOWN_BONES}
_VERTEBRA = re.compile(r"(?:vertebrae? ?)?(c|t|l)(?:(?<=t)h)? ?0?(\d{1,2})(?: ?vertebrae?)?")
_OPPOSITE_SIDES = {
    change_case(side): change_case(opposite)
    for pair in (("left", "right"), ("lt", "rt"), ("l", "r"))
    for side, opposite in (pair, pair[::-1])
    for change_case in (str.lower, str.title, str.upper)
}
# A side is a whole word, or a word of a name in camel case. The L of `L5` and of `L 5` is not a side.
_SIDE = re.compile(
    r"(?:Left|Right)(?![a-z])|(?<![A-Za-z])(?:left|right)(?![a-z])|(?<![A-Za-z])(?:LEFT|RIGHT)(?![A-Z])"
    r"|(?<![^\s_(-])(?:[LR][Tt]?|[lr]t?)(?![^\s_)-])(?![\s_-]\d)"
)
_BONE_COLOUR = (0.945, 0.839, 0.569)
_GOLDEN_RATIO = 0.618034


def normalize_name(name: str) -> str:
    """Return a key that all spellings of a bone share: `C3`, `vertebrae_C3` and `C3 vertebra` give `c3`."""
    words = re.sub(r"[_-]", " ", unicodedata.normalize("NFKC", name).casefold()).split()
    # `femur_left` is `left femur`, and `Bone_Mandible` is `mandible`.
    key = " ".join(sorted(words, key=lambda word: word not in ("left", "right")))
    vertebra = _VERTEBRA.fullmatch(key)
    if vertebra:
        return "".join(vertebra.groups())
    bare = key.removeprefix("bone ").removesuffix(" bone")
    return bare if bare in _KNOWN_BY_KEY else key


def standardize_name(name: str) -> str:
    """Return the standard spelling of a known bone, or any other name with its white space collapsed."""
    return _KNOWN_BY_KEY.get(normalize_name(name), " ".join(name.split()))


def swap_left_right(name: str) -> str:
    """Return the opposite bone's name: `femur_left` gives `femur_right`, and `Rib_R` `Rib_L`."""
    return _SIDE.sub(lambda match: _OPPOSITE_SIDES[match[0]], name)


def format_placeholder_name(value: int) -> str:
    """Return the name of a label value that has no name of its own."""
    return f"label {value}"


def parse_placeholder_value(name: str) -> int | None:
    """Return the label value in a placeholder name, or None for any other name."""
    placeholder = re.fullmatch(r"label (\d+)", normalize_name(name))
    return int(placeholder[1]) if placeholder else None


def get_colour(name: str) -> tuple[float, float, float]:
    """Return red, green and blue from 0 to 1. A name keeps its colour, and adjacent bones differ."""
    name = standardize_name(name)
    if name == ANY_BONE:
        return _BONE_COLOUR
    rank = KNOWN_BONES.index(name) if name in KNOWN_BONES else zlib.crc32(normalize_name(name).encode()) % 997
    return colorsys.hsv_to_rgb(rank * _GOLDEN_RATIO % 1, 0.65, 0.95)


def remove_control_characters(name: str) -> str:
    """Replace by spaces the characters of `name` that would control a terminal or break a file header."""
    return "".join(letter if letter.isprintable() else " " for letter in name)
