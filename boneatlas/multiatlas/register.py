"""Registration of every atlas of a library to one target, followed by screening."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from boneatlas.common.anatomy import ANY_BONE, KNOWN_BONES, swap_left_right
from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.common.options.registration import DEFAULT_METRIC, get_registration_entry
from boneatlas.common.progress import Progress, record_duration, scale_progress
from boneatlas.core.arrays import Mask
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.label_table import build_label_table, extend_label_table
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.datasets.atlas import Modality
from boneatlas.datasets.duplicates import DUPLICATE_DETECTION, compute_scan_signature, is_same_scan
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.multiatlas.config import DEFAULT_MULTIATLAS_CONFIG, MultiAtlasConfig
from boneatlas.multiatlas.coverage import TargetBody
from boneatlas.multiatlas.diagnostics import AtlasOutcome
from boneatlas.multiatlas.orientation import check_orientation
from boneatlas.multiatlas.prepare import PreparedAtlas, prepare_library
from boneatlas.multiatlas.preprocessing import IntensityConfig, Preprocessing, match_histogram, preprocess_mr
from boneatlas.multiatlas.regions import (
    Candidate,
    RegionConfig,
    RegionRegistration,
    RegistrationCheckpoint,
    screen_candidates,
)
from boneatlas.multiatlas.registered import Placement, RegisteredAtlas, RegisteredLibrary
from boneatlas.multiatlas.screening import Rejection
from boneatlas.registration.bone_guided.preparation import compute_image_features
from boneatlas.registration.method import FixedTarget, create_registration_method

logger = logging.getLogger(__name__)

# The body has one of each of these bones, so a second region cannot contain them again.
UNPAIRED_BONES = frozenset(KNOWN_BONES) - {ANY_BONE}


def register_library(
    target: Volume,
    library: AtlasLibrary,
    registration: str,
    preprocessing: Preprocessing,
    timings: dict[str, float],
    progress: Progress,
    checkpoint: RegistrationCheckpoint | None = None,
    config: MultiAtlasConfig = DEFAULT_MULTIATLAS_CONFIG,
    metric: str = DEFAULT_METRIC,
) -> RegisteredLibrary:
    """Register each atlas to `target`, which has the canonical axis order, and screen the results.

    If all atlases match poorly, their mirror images are registered too. If they leave a material part of the
    body uncovered, both forms are registered to that part.

    `registration` and `metric` name the method and its metric. The duration of each stage is stored in
    `timings`. If no atlas is usable, the `RegistrationError` gives the reason for each.
    """
    method_entry, method = (
        get_registration_entry(registration),
        create_registration_method(registration, metric),
    )
    with record_duration(timings, "preparing atlases"):
        atlases = prepare_library(library, preprocessing, scale_progress(progress, 0, 0.25), config.intensity)
        label_table = build_label_table(atlas.label_names for atlas in atlases)
        label_table = extend_label_table(label_table, map(swap_left_right, label_table.names.values()))
    with record_duration(timings, "preparing the target"):
        progress("Preparing the target", 0.25)
        _check_target_not_in_library(target, atlases)
        fixed = _prepare_target(target, atlases[0], preprocessing, config.intensity)

    # Each thread registers one atlas. Threads of BLAS would only compete with them for the cores.
    with record_duration(timings, "registration"), threadpool_limits(1):
        whole = RegionRegistration(method, fixed, label_table, config.regions, checkpoint=checkpoint)
        min_best_score = method_entry.min_best_score
        candidates = whole.register_atlases(atlases, scale_progress(progress, 0.3, 0.9))
        if _get_best_score(candidates) < config.regions.poor_score_ratio * min_best_score:
            candidates = whole.select_better_sides(atlases, candidates, scale_progress(progress, 0.9, 0.95))
        if method_entry.supports_orientation_check:
            scores = [candidate.score for candidate in candidates]
            check_orientation(atlases, scores, fixed.features, config.orientation, metric)
        rejections = screen_candidates(candidates, min_best_score, config.screening)
        _check_any_atlas_used(atlases, rejections)
        accepted = [
            [] if rejection else [entry] for entry, rejection in zip(candidates, rejections, strict=True)
        ]
        _add_further_regions(whole, atlases, accepted, min_best_score, config)
        progress("Registering atlases", 1)

    registered_atlases, outcomes = {}, []
    for atlas, first, rejection, used in zip(atlases, candidates, rejections, accepted, strict=True):
        if placements := _get_placements(used or [first]):
            registered_atlases[atlas.name] = RegisteredAtlas(placements, label_table)
        outcomes.append(_create_outcome(atlas.name, used or [first], None if used else rejection))
    return RegisteredLibrary(target.grid, label_table, registered_atlases, outcomes)


def _check_target_not_in_library(target: Volume, atlases: Sequence[PreparedAtlas]) -> None:
    signature = compute_scan_signature(target, DUPLICATE_DETECTION)
    for atlas in atlases:
        if is_same_scan(signature, atlas.read_signature(), DUPLICATE_DETECTION):
            raise InputError(
                f"The MR is the same scan as the atlas {atlas.name}, so the result would only repeat that "
                "atlas's labels. Omit the atlas with `exclude`."
            )


def _prepare_target(
    target: Volume, reference: PreparedAtlas, preprocessing: Preprocessing, config: IntensityConfig
) -> FixedTarget:
    image = preprocess_mr(target, preprocessing, config=config)
    if preprocessing.match_histograms:
        image = match_histogram(image, reference.read_image(Modality.MR), preprocessing, config)
    return FixedTarget(image, compute_image_features(image))


def _add_further_regions(
    whole: RegionRegistration,
    atlases: Sequence[PreparedAtlas],
    accepted: Sequence[list[Candidate]],
    min_best_score: float,
    config: MultiAtlasConfig,
) -> None:
    """Register `atlases` to the parts of the body that few cover, and append to their lists in `accepted`."""
    regions, image = config.regions, whole.target.image
    body = TargetBody(image, config.coverage)
    scores = [_get_best_score(candidates) for candidates in accepted]
    min_score = max(regions.min_relative_score * max(scores), regions.poor_score_ratio * min_best_score)
    ranking = sorted(range(len(atlases)), key=lambda index: -scores[index])
    is_tried = np.zeros(body.grid.shape, bool)
    for _ in range(regions.max_region_count - 1):
        used = [
            RegisteredAtlas(_get_placements(accepted[index]), whole.label_table)
            for index in ranking
            if accepted[index]
        ]
        is_covered, is_covered_by_any = _measure_coverage(used, body, regions)
        part = _select_largest_component(body.find_uncovered_tissue(is_covered) & ~is_tried)
        is_large = part.sum() > regions.min_body_fraction * body.tissue.sum()
        if not (is_large or body.is_material(part & body.find_uncovered_tissue(is_covered_by_any))):
            return
        is_tried |= part
        box = find_bounding_box(
            resample(Volume(part, body.grid), image.grid).array, regions.margin_mm / image.grid.spacing
        )
        cropped = image.cropped(box or ())
        # The region ends halfway between the part and the covered tissue, and so includes the part's cortex.
        region = resample(
            Volume(body.find_nearer_voxels(part, is_covered), body.grid), cropped.grid, fill=None
        )
        registration = replace(
            whole, target=_create_region_target(cropped, region), region=region, checkpoint=None
        )
        candidates: list[Candidate] = []
        for indices in (ranking[: regions.probe_count], ranking[regions.probe_count :]):
            batch = [atlases[index] for index in indices]
            candidates += registration.select_better_sides(batch, registration.register_atlases(batch))
            logger.info("A further region has the best score %.3f.", _get_best_score(candidates))
            if _get_best_score(candidates) < min_score:
                break
        else:
            found_bones = {name for entry in accepted for name in _list_unpaired_bones(entry, whole)}
            rejections = screen_candidates(candidates, min_best_score, config.screening)
            for index, candidate, rejection in zip(ranking, candidates, rejections, strict=True):
                if not rejection and found_bones.isdisjoint(_list_unpaired_bones([candidate], whole)):
                    accepted[index].append(candidate)


def _create_region_target(image: Volume, region: Volume) -> FixedTarget:
    """Return a target that is blank outside the mask `region`, so that no atlas matches there again."""
    features = {
        spacing: replace(level, array=level.array * resample(region, level.grid, fill=None).array[..., None])
        for spacing, level in compute_image_features(image).items()
    }
    return FixedTarget(image.with_array(np.where(region.array, image.array, image.array.min())), features)


def _measure_coverage(
    atlases: Sequence[RegisteredAtlas], body: TargetBody, config: RegionConfig
) -> tuple[Mask, Mask]:
    """Return the tissue that is well covered, and the tissue that any atlas covers. The best atlas is first.

    Only the atlases that overlap the best one count towards the former. One that lies elsewhere may be on
    the opposite limb, where its mirror image would match better and have the right names.
    """

    def find_covered_tissue(atlas: RegisteredAtlas) -> Mask:
        valid_mask = atlas.warp_valid_mask(body.grid).array
        return body.find_covered_tissue(valid_mask, atlas.warp_image(Modality.MR, body.grid))

    masks = list(map_in_threads(find_covered_tissue, atlases))
    overlapping = [
        mask
        for mask in masks
        if np.count_nonzero(mask & masks[0]) >= config.min_overlap_fraction * min(mask.sum(), masks[0].sum())
    ]
    atlas_counts = sum(overlapping, np.zeros(body.grid.shape, np.uint16))
    return atlas_counts > config.min_voter_fraction * len(overlapping), np.logical_or.reduce(masks)


def _select_largest_component(mask: Mask) -> Mask:
    components = ndimage.label(mask)[0]
    return mask & (components == np.bincount(components[mask], minlength=1).argmax())


def _list_unpaired_bones(candidates: Sequence[Candidate], registration: RegionRegistration) -> list[str]:
    """List the names of the unpaired bones that `candidates` put into the target."""
    summaries = [candidate.summary for candidate in candidates if candidate.summary]
    values = {value for entry in summaries for value in np.unique(entry.labels[entry.valid_mask]).tolist()}
    return [
        name
        for value, name in registration.label_table.names.items()
        if value in values and name in UNPAIRED_BONES
    ]


def _get_best_score(candidates: Sequence[Candidate]) -> float:
    return max((candidate.score for candidate in candidates), default=0)


def _get_placements(candidates: Sequence[Candidate]) -> tuple[Placement, ...]:
    return tuple(candidate.placement for candidate in candidates if candidate.placement)


def _create_outcome(name: str, candidates: Sequence[Candidate], rejection: Rejection | None) -> AtlasOutcome:
    score = round(_get_best_score(candidates), 4)
    logger.info("An atlas has score %.3f. Rejection: %s.", score, rejection.code if rejection else "none")
    if rejection:
        return AtlasOutcome(name, score, False, rejection.reason, rejection_code=rejection.code)
    sides = ["mirrored" if entry.atlas.is_mirrored else "original" for entry in _get_placements(candidates)]
    return AtlasOutcome(name, score, used=True, placements=sides)


def _check_any_atlas_used(atlases: Sequence[PreparedAtlas], rejections: Sequence[Rejection | None]) -> None:
    if all(rejections):
        heading = (
            "No atlas could be registered to the MR. "
            "Check that the atlases show the same body part, with the same kind of MR sequence."
        )
        reasons = (
            f"- {atlas.name}: {rejection.reason}"
            for atlas, rejection in zip(atlases, rejections, strict=True)
            if rejection
        )
        raise RegistrationError("\n".join([heading, *reasons]))
