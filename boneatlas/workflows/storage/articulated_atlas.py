"""The atlas file: a NumPy `.npz` archive of plain arrays and a JSON header, which needs no pickle.

Format version 2 has the header entry `anatomy`, with the fields of `RegionAnatomy`. Version 1 lacks it.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.articulated.model.joints import Articulation
from boneatlas.articulated.model.region_anatomy import NECK_ANATOMY, RegionAnatomy
from boneatlas.common.anatomy import normalize_name
from boneatlas.common.errors import CorruptFileError, InputError
from boneatlas.common.options.articulated import MODALITIES
from boneatlas.core.grid import Grid
from boneatlas.core.poses import TWIST_SIZE

type AtlasSource = ArticulatedAtlas | Path | str | None
"""A trained atlas, the path of its file, or None for the built-in head-and-neck atlas."""

FORMAT_NAME = "boneatlas articulated atlas"
FORMAT_VERSION = 2
NECK_ATLAS = Path(__file__).parents[2] / "data" / "neck" / "neck-atlas.npz"
# The factors by which the two arrays are multiplied before they are rounded to 8 bits.
PROBABILITY_SCALE, APPEARANCE_SCALE = 255, 120


def write_articulated_atlas(atlas: ArticulatedAtlas, path: Path) -> None:
    """Write `atlas` to exactly `path`, whatever its extension."""
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "modality": atlas.modality,
        "terms": atlas.terms,
        "bones": [{"name": bone.name, "subjects": bone.case_count} for bone in atlas.bones],
        "anatomy": asdict(atlas.anatomy),
    }
    articulation = atlas.articulation
    arrays: dict[str, Any] = {
        "pairs": articulation.pairs,
        "pivots": articulation.pivots,
        "covariance": articulation.covariance,
    }
    for index, bone in enumerate(atlas.bones):
        arrays[f"grid_{index}"] = bone.grid.index_to_world
        arrays[f"shape_{index}"] = np.rint(bone.probability * PROBABILITY_SCALE).astype(np.uint8)
        arrays[f"appearance_{index}"] = np.rint(bone.appearance * APPEARANCE_SCALE).astype(np.int8)
        arrays[f"seen_{index}"] = bone.valid_mask
    with path.open("wb") as file:
        np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)


def read_articulated_atlas(source: AtlasSource = None) -> ArticulatedAtlas:
    """Read the atlas file `source`. None selects the shipped head-and-neck atlas; an atlas is returned as is.

    Raises:
        InputError: The file does not exist, or has a newer format version.
        CorruptFileError: The file is damaged or is not an articulated atlas.
    """
    if isinstance(source, ArticulatedAtlas):
        return source
    path = NECK_ATLAS if source is None else Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the file of a trained articulated atlas.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            _check_condition(header["format"] == FORMAT_NAME, "it is another kind of archive")
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has atlas format version {header['version']}, and this boneatlas reads up to "
                    f"version {FORMAT_VERSION}. Update boneatlas, or train the atlas again."
                )
            return _parse_atlas(_migrate_header(header), arrays)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise CorruptFileError(
            f"{path} is damaged or is not an articulated atlas ({error}). Copy or train it again."
        ) from error


def get_atlas_name(source: AtlasSource) -> str:
    """Return the name of the atlas for `run.json` and reports."""
    if source is None:
        return "head and neck (shipped)"
    return "in memory" if isinstance(source, ArticulatedAtlas) else Path(source).name


def _migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return `header` with the entries of the current format version."""
    _check_condition(header["version"] in range(1, FORMAT_VERSION + 1), "invalid format version")
    if header["version"] == 1:
        return header | {"anatomy": asdict(NECK_ANATOMY)}
    return header


def _parse_atlas(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> ArticulatedAtlas:
    bones = tuple(_parse_bone(index, entry, arrays) for index, entry in enumerate(header["bones"]))
    _check_condition(header["modality"] in MODALITIES, "unknown modality")
    _check_condition(
        0 < len(bones) == len({normalize_name(bone.name) for bone in bones}), "missing or repeated bones"
    )
    articulation, joint_count = (
        Articulation(arrays["pairs"], arrays["pivots"], arrays["covariance"]),
        len(bones) - 1,
    )
    _check_condition(
        articulation.pairs.shape == (joint_count, 2) and articulation.pairs.dtype.kind == "i",
        "wrong number of joints",
    )
    connected = sorted(bone for bone, _, _ in articulation.get_activation_order(0))
    _check_condition(connected == list(range(1, len(bones))), "the joints do not connect all bones")
    _check_condition(
        articulation.pivots.shape == (joint_count, 3) and np.isfinite(articulation.pivots).all(),
        "invalid pivots",
    )
    _check_condition(
        articulation.covariance.shape == (joint_count * TWIST_SIZE,) * 2, "wrong shape of the covariance"
    )
    _check_condition(np.isfinite(np.linalg.cholesky(articulation.covariance)).all(), "non-finite covariance")
    return ArticulatedAtlas(
        bones, articulation, header["modality"], str(header["terms"]), _parse_anatomy(header["anatomy"])
    )


def _parse_anatomy(entry: dict[str, Any]) -> RegionAnatomy:
    mismatched_names = sorted(set(entry) ^ {field.name for field in fields(RegionAnatomy)})
    _check_condition(not mismatched_names, f"missing or unknown in `anatomy`: {', '.join(mismatched_names)}")
    rotations: dict[str, Any] = {
        name: tuple(map(tuple, entry[name])) for name in ("common_rotations_deg", "uncommon_rotations_deg")
    }
    return RegionAnatomy(**(entry | rotations))


def _parse_bone(index: int, entry: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Bone:
    probability, appearance, valid_mask = (
        arrays[f"{key}_{index}"] for key in ("shape", "appearance", "seen")
    )
    _check_condition(
        (probability.dtype, appearance.dtype, valid_mask.dtype) == (np.uint8, np.int8, bool),
        "wrong array types",
    )
    _check_condition(
        probability.shape == appearance.shape == valid_mask.shape, "a bone's arrays differ in shape"
    )
    _check_condition(probability[valid_mask].any(), "an empty probability map")
    return Bone(
        str(entry["name"]),
        Grid(probability.shape, arrays[f"grid_{index}"]),
        probability / np.float32(PROBABILITY_SCALE),
        appearance / np.float32(APPEARANCE_SCALE),
        valid_mask,
        int(entry["subjects"]),
    )


def _check_condition(condition: bool | np.bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
