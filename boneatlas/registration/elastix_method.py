"""Registration with elastix as a `RegistrationMethod`."""

from dataclasses import dataclass

from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.registration.bone_guided.score import score_deformation
from boneatlas.registration.elastix import DEFAULT, Recipe, register_elastix
from boneatlas.registration.method import FixedTarget, MovingAtlas, RegistrationResult
from boneatlas.registration.transforms.deformation import Deformation, create_control_grid


@dataclass(frozen=True)
class ElastixMethod:
    """Registers the intensity images, and scores the result with the bone-guided method's score."""

    config: Recipe = DEFAULT

    def register_atlas(self, atlas: MovingAtlas, target: FixedTarget) -> RegistrationResult:
        valid_mask = atlas.load_valid_mask()
        moving_mask = None if valid_mask.array.all() else valid_mask
        try:
            transform = register_elastix(
                target.image, atlas.load_image(), moving_mask=moving_mask, recipe=self.config
            )
        except (InputError, RegistrationError) as error:
            return RegistrationResult(None, 0.0, str(error))
        control_grid = create_control_grid(target.image.grid)
        target_to_atlas = Deformation(control_grid, transform.moving_points(control_grid)).remove_folding()
        score = score_deformation(target_to_atlas, atlas.load_samples(), target.features)
        return RegistrationResult(target_to_atlas, score)
