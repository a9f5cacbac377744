"""Exhaustive search for the initial pose of a bone, by template matching with NCC on a coarse grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.ncc_metric import Template
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.core.arrays import Affines, FloatArray, Points
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.registration.search.driver import SearchTemplate, search_poses
from boneatlas.registration.search.ncc import NccScorer
from boneatlas.registration.search.rotations import convert_rotation_vectors


@dataclass(frozen=True)
class TemplateSearchConfig:
    """The parameters of `TemplateSearch`.

    Attributes:
        spacing_mm: The voxel size of the grid of translations.
        sample_count: The number of template points that are compared at each pose.
        min_bone_feature: In CT, only voxels whose feature value exceeds this are tried as the anchor.
        context_radii: The distance up to which points of adjacent bones are included, in radii of the bone.
        ranked_positions_per_pose: The number of top positions, per requested pose, that enter non-maximum
            suppression.
    """

    spacing_mm: float = 5.0
    sample_count: int = 192
    min_bone_feature: float = 0.12
    context_radii: float = 1.8
    ranked_positions_per_pose: int = 200


class TemplateSearch:
    """Correlates a subset of each bone's template with a coarse copy of the feature image `image`."""

    def __init__(
        self,
        atlas: ArticulatedAtlas,
        templates: Sequence[Template],
        image: Volume,
        config: TemplateSearchConfig,
    ) -> None:
        self._atlas, self._templates, self._config = atlas, templates, config
        self._image = resample(image, image.grid.with_spacing(config.spacing_mm))
        min_feature = config.min_bone_feature if atlas.modality == "ct" else -np.inf
        self._anchor_voxels = np.argwhere(self._image.array > min_feature)

    def find_poses(
        self, bone_index: int, rotation_vectors: FloatArray, max_count: int, pin: Points | None = None
    ) -> Affines:
        """Return up to `max_count` well-separated poses of the bone, best first, and near `pin` if given."""
        template, anchor_voxels = self._create_search_template(bone_index), self._anchor_voxels
        if pin is not None:
            radius_mm = np.linalg.norm(self._atlas.bones[bone_index].points - template.anchor, axis=1).max()
            is_near_pin = np.linalg.norm(self._image.grid.to_world(anchor_voxels) - pin, axis=1) < radius_mm
            anchor_voxels = anchor_voxels[is_near_pin]
        separation_mm = self._atlas.anatomy.min_start_separation_mm
        scorer = NccScorer(self._image, anchor_voxels, separation_mm, self._config.ranked_positions_per_pose)
        return search_poses(scorer, template, convert_rotation_vectors(rotation_vectors), max_count)

    def _create_search_template(self, bone_index: int) -> SearchTemplate[FloatArray]:
        """Return samples of the bone and its neighbours, with the anchor in dense bone near its centre."""
        bone, template = self._atlas.bones[bone_index], self._templates[bone_index]
        neighbour_indices = self._atlas.articulation.get_neighbours(bone_index)
        templates = [template, *(self._templates[index] for index in neighbour_indices)]
        points = np.concatenate([member.points for member in templates])
        values = np.concatenate([member.values for member in templates])
        is_near = np.linalg.norm(points - bone.centre, axis=1) < self._config.context_radii * bone.radius_mm
        is_near[: len(template.points)] = True
        selection = np.random.default_rng(0).permutation(np.flatnonzero(is_near))[: self._config.sample_count]
        selection.sort()

        probability = bone.sample_probability(template.points)
        density = probability * template.values if self._atlas.modality == "ct" else probability
        dense_points = template.points[density >= np.quantile(density, 0.9)]
        anchor = dense_points[np.linalg.norm(dense_points - bone.centre, axis=1).argmin()]
        return SearchTemplate(points[selection].astype(np.float64), values[selection], anchor)
