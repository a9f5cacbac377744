"""The sequence of steps that trains an articulated atlas (Steger, Jung and Wesarg, section 2.1)."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from boneatlas.articulated.model.appearance import compute_features
from boneatlas.articulated.model.atlas import MIN_BONE_VOLUME_MM3, ArticulatedAtlas
from boneatlas.articulated.model.joints import find_contact
from boneatlas.articulated.training.articulation import (
    ArticulationConfig,
    PosesByBone,
    build_joint_tree,
    normalize_to_mean_posture,
    train_articulation,
)
from boneatlas.articulated.training.bone_instance import (
    BoneInstance,
    BoneInstanceConfig,
    InstancesByCase,
    extract_mask,
)
from boneatlas.articulated.training.groupwise_alignment import GroupwiseAlignmentConfig, align_groupwise
from boneatlas.articulated.training.label_checks import (
    LabelCheckConfig,
    SuspectLabels,
    exclude_small_fragments,
    exclude_suspect_labels,
    find_gap_outliers,
    find_shape_outliers,
    find_vertebra_errors,
    find_volume_outliers,
)
from boneatlas.articulated.training.probability_maps import ProbabilityMapBuilder, ProbabilityMapConfig
from boneatlas.common.anatomy import KNOWN_BONES, normalize_name, parse_placeholder_value
from boneatlas.common.diagnostics import Diagnostic
from boneatlas.common.errors import InputError
from boneatlas.common.progress import Progress, ignore_progress, scale_progress, track_progress
from boneatlas.core.label_table import LabelTable, build_label_table, relabel
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import LabelMap, Volume

logger = logging.getLogger(__name__)


class TrainingCase(Protocol):
    """A labelled case that is read on demand, so that a large library need not fit in memory."""

    @property
    def name(self) -> str:
        """The name that identifies the case in diagnostics. It is unique in the training set."""

    @property
    def read_labels(self) -> Callable[[], LabelMap]:
        """The function that reads the bone labels."""

    @property
    def read_image(self) -> Callable[[], Volume] | None:
        """The function that reads the image, or None if the case has only labels."""

    def check_labels(self, labels: LabelMap) -> None:
        """Raise an `InputError` if the case's `labels` lie outside its image."""


@dataclass(frozen=True)
class TrainingConfig:
    """The tuning parameters of each step of training."""

    bone_instances: BoneInstanceConfig = field(default_factory=BoneInstanceConfig)
    label_checks: LabelCheckConfig = field(default_factory=LabelCheckConfig)
    groupwise_alignment: GroupwiseAlignmentConfig = field(default_factory=GroupwiseAlignmentConfig)
    articulation: ArticulationConfig = field(default_factory=ArticulationConfig)
    probability_maps: ProbabilityMapConfig = field(default_factory=ProbabilityMapConfig)


def train_atlas(
    cases: Sequence[TrainingCase],
    modality: str,
    bone_names: Sequence[str],
    config: TrainingConfig,
    progress: Progress = ignore_progress,
) -> tuple[ArticulatedAtlas, list[Diagnostic]]:
    """Return the trained atlas, and a diagnostic for each label that is probably wrong.

    If `bone_names` is empty, the atlas has every labelled bone. Each case is read twice: for the coarse
    masks that are aligned, and again for the averages at full resolution.
    """
    table, instances = _read_instances(
        cases, bone_names, config.bone_instances, scale_progress(progress, 0, 0.2)
    )
    names = _select_bone_names(instances, bone_names)
    instances = {
        case: {name: bones[name] for name in names if name in bones} for case, bones in instances.items()
    }
    logger.info("Training %d bones on %d cases.", len(names), len(cases))
    diagnostics = _check_labels(instances, names, config)
    poses, suspects = _align_bones(instances, names, config, scale_progress(progress, 0.2, 0.4))
    diagnostics += exclude_suspect_labels(instances, suspects)

    pairs = build_joint_tree(instances, names, config.articulation)
    retained_poses = [
        {case: pose for case, pose in by_case.items() if name in instances[case]}
        for name, by_case in zip(names, poses, strict=True)
    ]
    poses = normalize_to_mean_posture(retained_poses, pairs)

    builders = [
        ProbabilityMapBuilder(
            name, {case: instances[case][name] for case in by_case}, by_case, config.probability_maps
        )
        for name, by_case in zip(names, poses, strict=True)
    ]
    for case in track_progress(cases, len(cases), "Averaging bones", scale_progress(progress, 0.4, 1)):
        if case_builders := [builder for builder in builders if case.name in builder.instances]:
            _add_case(case, case_builders, table, modality, config.probability_maps.feature_spacing_mm)
    bones = tuple(builder.build_bone(modality) for builder in builders)

    pivots = [find_contact(bones[first].points, bones[second].points)[1] for first, second in pairs]
    articulation = train_articulation(poses, pairs, np.array(pivots).reshape(-1, 3), config.articulation)
    return ArticulatedAtlas(bones, articulation, modality), diagnostics


def _read_instances(
    cases: Sequence[TrainingCase], bone_names: Sequence[str], config: BoneInstanceConfig, progress: Progress
) -> tuple[LabelTable, InstancesByCase]:
    """Check every case, and return the common label table and the bones that may be selected."""
    requested_keys = {normalize_name(name) for name in bone_names}
    names_by_case, instances_by_key = [], {}
    for case in track_progress(cases, len(cases), "Reading the cases", progress):
        labels = reorient_to_canonical(case.read_labels())
        case.check_labels(labels)
        values_by_key = defaultdict(list)
        for value, name in labels.names.items():
            # An unnamed label may receive a requested name from the common label table.
            if not requested_keys or normalize_name(name) in requested_keys or parse_placeholder_value(name):
                values_by_key[normalize_name(name)].append(value)
        names_by_case.append(labels.names)
        instances_by_key[case.name] = {
            key: BoneInstance.from_mask(extract_mask(labels, values), config)
            for key, values in values_by_key.items()
        }
    table = build_label_table(names_by_case)
    return table, {
        case: {
            table.names[table.get_value(key)]: instance
            for key, instance in bones.items()
            if instance.volume_mm3 >= MIN_BONE_VOLUME_MM3
        }
        for case, bones in instances_by_key.items()
    }


def _select_bone_names(instances: InstancesByCase, bone_names: Sequence[str]) -> list[str]:
    """Return the training set's spelling of `bone_names`, or of all its bones, in anatomical order."""
    name_by_key = {normalize_name(name): name for bones in instances.values() for name in bones}
    missing_names = [name for name in bone_names if normalize_name(name) not in name_by_key]
    if missing_names or not name_by_key:
        missing = ", ".join(missing_names) or "any bone"
        raise InputError(f"No training case has a label for {missing}. Check the labels and their names.")
    ranks = {name: index for index, name in enumerate(KNOWN_BONES)}
    return sorted(
        {name_by_key[normalize_name(name)] for name in bone_names or name_by_key},
        key=lambda name: (ranks.get(name, len(ranks)), parse_placeholder_value(name) or 0, name),
    )


def _check_labels(
    instances: InstancesByCase, names: Sequence[str], config: TrainingConfig
) -> list[Diagnostic]:
    """Run the checks that need no alignment, and remove the bones that fail them from `instances`."""
    thresholds = config.label_checks
    diagnostics = exclude_suspect_labels(instances, find_vertebra_errors(instances, thresholds))
    diagnostics += exclude_suspect_labels(instances, find_volume_outliers(instances, names, thresholds))
    exclude_small_fragments(instances, names, thresholds)
    pairs = build_joint_tree(instances, names, config.articulation)
    joints = [(names[first], names[second]) for first, second in pairs]
    return diagnostics + exclude_suspect_labels(instances, find_gap_outliers(instances, joints, thresholds))


def _align_bones(
    instances: InstancesByCase, names: Sequence[str], config: TrainingConfig, progress: Progress
) -> tuple[PosesByBone, list[SuspectLabels]]:
    """Align each bone group-wise, and return its poses and the masks that are outliers in shape."""
    instances_by_bone = [
        {case: bones[name] for case, bones in instances.items() if name in bones} for name in names
    ]
    alignments = map_in_threads(
        lambda by_case: align_groupwise(list(by_case.values()), config.groupwise_alignment), instances_by_bone
    )
    poses, suspects = [], list[SuspectLabels]()
    for index, (bone_poses, similarities) in enumerate(
        track_progress(alignments, len(names), "Aligning bones", progress)
    ):
        case_names = list(instances_by_bone[index])
        poses.append(dict(zip(case_names, bone_poses, strict=True)))
        similarity_by_case = dict(zip(case_names, similarities, strict=True))
        suspects += find_shape_outliers(names[index], similarity_by_case, config.label_checks)
    return poses, suspects


def _add_case(
    case: TrainingCase,
    builders: Sequence[ProbabilityMapBuilder],
    table: LabelTable,
    modality: str,
    feature_spacing_mm: float,
) -> None:
    labels = relabel(reorient_to_canonical(case.read_labels()), table)
    features = None
    if case.read_image:
        features = compute_features(reorient_to_canonical(case.read_image()), modality, feature_spacing_mm)

    def add_bone(builder: ProbabilityMapBuilder) -> None:
        builder.add_case(case.name, labels, table.get_value(builder.name), features)

    list(map_in_threads(add_bone, builders))
