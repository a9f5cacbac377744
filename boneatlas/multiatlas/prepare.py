"""Preparation of atlases for registration. The results are cached by content, settings and code."""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from boneatlas.common.anatomy import swap_left_right
from boneatlas.common.errors import InputError
from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.common.source_digest import compute_code_digest
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.field_of_view import create_fov_mask
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume, VolumeMetadata
from boneatlas.datasets.atlas import Modality
from boneatlas.datasets.cache import CacheEntry, get_or_create_entry, trim_cache
from boneatlas.datasets.digests import compute_digest
from boneatlas.datasets.duplicates import DUPLICATE_DETECTION, ScanSignature, compute_scan_signature
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.datasets.sources import AtlasSource
from boneatlas.multiatlas.atlas_checks import ATLAS_CHECKS, check_pair_alignment, check_vertebra_order
from boneatlas.multiatlas.preprocessing import (
    DEFAULT_INTENSITY_CONFIG,
    IntensityConfig,
    Preprocessing,
    match_histogram,
    preprocess_mr,
)
from boneatlas.multiatlas.unlabelled_bone import include_unlabelled_bone
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig
from boneatlas.registration.bone_guided.preparation import sample_atlas
from boneatlas.registration.sampling import AtlasSamples, Samples

# Registration compares the atlas's MR with the target's.
REQUIRED_MODALITIES = (Modality.MR,)
PREPARATION_BYTES_PER_VOXEL = 20
LEFT_RIGHT_REFLECTION = np.diag([-1.0, 1, 1, 1])


@dataclass(frozen=True)
class PreparedAtlas:
    """An atlas in the cache. Its volumes are read when they are needed, so a library need not fit in memory.

    Attributes:
        name: The name of the atlas.
        entry: The stored arrays. Its key identifies the atlas's contents and how they were prepared.
        label_names: The name of each value in the atlas's label map.
        modalities: The modalities of the atlas's images.
        ct_kvp: The tube voltage that the atlas's CT states, or None.
        is_mirrored: Whether the volumes and samples are reflected from left to right when they are read.
    """

    name: str
    entry: CacheEntry
    label_names: dict[int, str]
    modalities: tuple[Modality, ...]
    ct_kvp: float | None = None
    is_mirrored: bool = False

    def mirror_left_right(self) -> "PreparedAtlas":
        """Return the mirror image of the atlas, in which left and right are swapped in the names too."""
        names = {value: swap_left_right(name) for value, name in self.label_names.items()}
        return replace(self, label_names=names, is_mirrored=not self.is_mirrored)

    def read_image(self, modality: Modality) -> Volume:
        """Read an image, in the canonical axis order. The MR is preprocessed."""
        metadata = VolumeMetadata(kvp=self.ct_kvp if modality == Modality.CT else None)
        return replace(self._read_volume(modality), metadata=metadata)

    def read_labels(self) -> LabelMap:
        """Read the label map, which is cropped to its bones."""
        volume = self._read_volume("labels")
        return LabelMap(volume.array, volume.grid, self.label_names)

    def read_valid_mask(self) -> Volume:
        """Read the mask of the region in which both the MR and the labels are valid."""
        return self._read_volume("valid mask")

    def read_samples(self) -> AtlasSamples:
        """Read the points and features that registration uses."""
        # The features are scalars, which a reflection does not change.
        signs = np.array([-1 if self.is_mirrored else 1, 1, 1], np.float32)
        with self.entry.open_arrays() as arrays:
            return {
                name: Samples(
                    arrays[f"{name} points"] * signs,
                    arrays[f"{name} features"],
                    float(arrays[f"{name} volume"]),
                )
                for name in arrays["sample names"].tolist()
            }

    def read_signature(self) -> ScanSignature:
        """Read the signature of the MR as it was before preprocessing."""
        with self.entry.open_arrays() as arrays:
            return ScanSignature(arrays["thumbnail"], arrays["world_samples"], arrays["world_offset"])

    def _read_volume(self, name: str) -> Volume:
        with self.entry.open_arrays() as arrays:
            array = arrays[name]
            grid = Grid(array.shape, arrays[f"{name} grid"])
        if self.is_mirrored:
            return reorient_to_canonical(Volume(array, grid.moved(LEFT_RIGHT_REFLECTION)))
        return Volume(array, grid)


def prepare_library(
    library: AtlasLibrary,
    preprocessing: Preprocessing,
    progress: Progress = ignore_progress,
    intensity_config: IntensityConfig = DEFAULT_INTENSITY_CONFIG,
    registration_config: BoneGuidedConfig = DEFAULT_CONFIG,
) -> list[PreparedAtlas]:
    """Return each atlas of `library` from the cache, after preparing those that are not in it.

    `registration_config` defines the features and samples, with which every registration method is scored.
    The errors of all invalid atlases are raised as one `InputError`. An atlas without an MR is invalid.
    """
    max_voxel_count = max(grid.voxel_count for grid in library.check_headers(REQUIRED_MODALITIES))
    preparer = _AtlasPreparer(
        preprocessing, intensity_config, registration_config, compute_code_digest(__name__)
    )
    reference = preparer.prepare_atlas(library.sources[0], None) if preprocessing.match_histograms else None

    def prepare_or_describe_error(source: AtlasSource) -> PreparedAtlas | str:
        try:
            return preparer.prepare_atlas(source, reference)
        except InputError as error:
            return str(error)

    with threadpool_limits(1):
        bytes_per_atlas = PREPARATION_BYTES_PER_VOXEL * max_voxel_count
        pending = map_in_threads(prepare_or_describe_error, library.sources, bytes_per_atlas)
        results = list(track_progress(pending, len(library), "Preparing atlases", progress))
    trim_cache()
    if errors := dict.fromkeys(result for result in results if isinstance(result, str)):
        raise InputError("\n".join(errors))
    return [result for result in results if isinstance(result, PreparedAtlas)]


@dataclass(frozen=True)
class _AtlasPreparer:
    """Holds what the atlases of a library share. Every field is part of each atlas's cache key."""

    preprocessing: Preprocessing
    intensity_config: IntensityConfig
    registration_config: BoneGuidedConfig
    code_digest: str

    def prepare_atlas(self, source: AtlasSource, reference: PreparedAtlas | None) -> PreparedAtlas:
        """Return the cached atlas, whose histogram is matched to that of `reference` if there is one."""
        key = compute_digest(self, reference and reference.entry.key, source.identify_contents())
        entry = get_or_create_entry(key, partial(self._compute_arrays, source, reference))
        with entry.open_arrays() as arrays:
            label_names = dict(json.loads(arrays["label names"].item()))
            modalities = tuple(modality for modality in Modality if modality in arrays)
            ct_kvp = json.loads(arrays["ct kvp"].item())
        return PreparedAtlas(source.name, entry, label_names, modalities, ct_kvp)

    def _compute_arrays(self, source: AtlasSource, reference: PreparedAtlas | None) -> dict[str, Any]:
        atlas = source.load_atlas()
        images = {modality: reorient_to_canonical(image) for modality, image in atlas.images.items()}
        signature = compute_scan_signature(images[Modality.MR], DUPLICATE_DETECTION)
        mr = preprocess_mr(
            images.pop(Modality.MR), self.preprocessing, atlas.valid_mask, self.intensity_config
        )
        if reference:
            mr = match_histogram(
                mr, reference.read_image(Modality.MR), self.preprocessing, self.intensity_config
            )
        # Without a mask, one voxel that covers the whole field of view is enough, and is faster to warp.
        valid_mask = (
            resample(atlas.valid_mask, mr.grid)
            if atlas.valid_mask
            else create_fov_mask(mr.grid.with_spacing(mr.grid.spacing * mr.grid.shape))
        )
        labels = reorient_to_canonical(atlas.labels)
        labels = labels.cropped(find_bounding_box(labels.array) or ())
        check_vertebra_order(labels, source.description, ATLAS_CHECKS)
        if Modality.CT in images:
            check_pair_alignment(mr, images[Modality.CT], valid_mask, source.description, ATLAS_CHECKS)
        bone = include_unlabelled_bone(labels, images.get(Modality.CT), valid_mask)
        samples_by_name = sample_atlas(mr, bone, valid_mask, self.registration_config)
        if not all(len(samples.points) for samples in samples_by_name.values()):
            raise InputError(
                f"{source.description} has too little bone inside its MR and mask. Check its labels."
            )

        arrays: dict[str, Any] = {
            "label names": json.dumps(list(labels.names.items())),
            "ct kvp": json.dumps(atlas.ct.metadata.kvp if atlas.ct else None),
            "sample names": list(samples_by_name),
            **asdict(signature),
        }
        for name, volume in (images | {Modality.MR: mr, "labels": labels, "valid mask": valid_mask}).items():
            arrays |= {str(name): volume.array, f"{name} grid": volume.grid.index_to_world}
        for name, samples in samples_by_name.items():
            arrays |= {
                f"{name} points": samples.points,
                f"{name} features": samples.features,
                f"{name} volume": samples.volume_mm3,
            }
        return arrays
