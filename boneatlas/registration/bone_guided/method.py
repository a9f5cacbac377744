"""Bone-guided registration as a `RegistrationMethod`."""

from dataclasses import dataclass

from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig
from boneatlas.registration.bone_guided.register import register_bone_guided
from boneatlas.registration.bone_guided.score import score_transform
from boneatlas.registration.method import FixedTarget, MovingAtlas, RegistrationResult
from boneatlas.registration.transforms.inversion import invert_transform


@dataclass(frozen=True)
class BoneGuidedMethod:
    """Fits a transform from the atlas to the target, and inverts it."""

    config: BoneGuidedConfig = DEFAULT_CONFIG

    def register_atlas(self, atlas: MovingAtlas, target: FixedTarget) -> RegistrationResult:
        samples = atlas.load_samples()
        atlas_to_target = register_bone_guided(samples, target.features, self.config)
        return RegistrationResult(
            invert_transform(atlas_to_target, target.image.grid, self.config.folding),
            score_transform(atlas_to_target, samples, target.features, self.config),
        )


def create_bone_guided_method(metric: str) -> BoneGuidedMethod:
    """Return the method with the default config, except that it uses the metric with the name `metric`."""
    return BoneGuidedMethod(BoneGuidedConfig(metric=metric))
