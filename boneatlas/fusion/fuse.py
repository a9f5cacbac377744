"""Label fusion by any method of the registry."""

import logging
import pkgutil
from collections.abc import Sequence
from dataclasses import replace

from boneatlas.common.options.fusion import FusionMethod, FusionSettings, check_method, get_fusion_method
from boneatlas.common.progress import Progress, ignore_progress, scale_progress
from boneatlas.core.volume import Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas, FusionResult
from boneatlas.fusion.encoding import EncodedAtlas, encode_atlases
from boneatlas.fusion.extrapolation import ExtrapolationConfig, extrapolate_labels
from boneatlas.fusion.multilabel import fuse_multilabel
from boneatlas.fusion.solver import BinaryFusionSolver

logger = logging.getLogger(__name__)

EXTRAPOLATION_CONFIG = ExtrapolationConfig()


def fuse_atlases(
    atlases: Sequence[AlignedAtlas],
    method: str,
    *,
    target: Volume | None = None,
    settings: FusionSettings | None = None,
    progress: Progress = ignore_progress,
) -> FusionResult:
    """Fuse `atlases`, which share one grid and use the same label value for the same bone.

    `target` is the MR that is segmented. Only a method that `needs_images` reads it.
    """
    check_method(method, has_images=target is not None and all(atlas.load_mr for atlas in atlases))
    encoded_atlases = encode_atlases(atlases, scale_progress(progress, 0, 0.2))
    return fuse_encoded_atlases(
        encoded_atlases, method, settings or FusionSettings(), scale_progress(progress, 0.2, 1), target
    )


def fuse_encoded_atlases(
    atlases: Sequence[EncodedAtlas],
    method: str,
    settings: FusionSettings,
    progress: Progress,
    target: Volume | None = None,
) -> FusionResult:
    """Fuse like `fuse_atlases`, from atlases that are already encoded. An excluded atlas has weight 0."""
    fusion_method = get_fusion_method(method)
    voters = [atlas for atlas in atlases if atlas.masks or fusion_method.accepts_empty_atlases] or atlases
    logger.info("Fusing %d of %d atlases by %s.", len(voters), len(atlases), method)
    solver = _load_solver_class(fusion_method)(settings, target)
    fusion = fuse_multilabel(voters, solver, progress, outline_first=fusion_method.decides_outline_first)
    if fusion_method.extrapolates:
        fusion = extrapolate_labels(fusion, atlases, EXTRAPOLATION_CONFIG)
    names = [encoded.atlas.name for encoded in atlases]
    return replace(fusion, weights={name: fusion.weights.get(name, 0.0) for name in names})


def get_fusion_config(method: str) -> dict[str, object]:
    """Return the tuning parameters that `method` runs with, as entries for `RunRecord.config`."""
    fusion_method = get_fusion_method(method)
    configs = {
        method: _load_solver_class(fusion_method).config,
        "extrapolation": EXTRAPOLATION_CONFIG if fusion_method.extrapolates else None,
    }
    return {name: config for name, config in configs.items() if config is not None}


def _load_solver_class(method: FusionMethod) -> type[BinaryFusionSolver]:
    return pkgutil.resolve_name(method.entry_point)
