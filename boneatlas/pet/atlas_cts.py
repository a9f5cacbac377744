"""Conversion of the CTs of aligned atlases to one tube voltage."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import DEFAULT_KVP, resolve_kvp
from boneatlas.core.arrays import FlatIndices, Voxels
from boneatlas.core.intensities import MAX_12_BIT_HU
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.pet.conversion import convert_hu_between_kvps


def harmonize_atlas_cts(atlases: Sequence[AlignedAtlas], kvp: int | None) -> list[AlignedAtlas]:
    """Return `atlases` with a `sample_ct` whose values can be averaged.

    `kvp` is the voltage of every CT. If it is None, each is converted from its own to `DEFAULT_KVP`.
    """
    return [_harmonize_atlas_ct(atlas, kvp) for atlas in atlases]


def _harmonize_atlas_ct(atlas: AlignedAtlas, kvp: int | None) -> AlignedAtlas:
    sample_ct = atlas.sample_ct
    if not sample_ct:
        return atlas
    try:
        source_kvp, target_kvp = resolve_kvp(kvp, atlas.ct_kvp), kvp or DEFAULT_KVP
    except InputError as error:
        raise InputError(f"Atlas {atlas.name}: {error}") from error

    def sample_converted_ct(indices: FlatIndices) -> Voxels:
        # An implant in one atlas would otherwise dominate the mean.
        return np.minimum(convert_hu_between_kvps(sample_ct(indices), source_kvp, target_kvp), MAX_12_BIT_HU)

    return replace(atlas, sample_ct=sample_converted_ct, ct_kvp=target_kvp)
