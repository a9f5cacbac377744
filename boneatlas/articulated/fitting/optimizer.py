"""Gauss-Newton minimization of the total energy (Eq. 2), and the dynamic adaptation strategy (Eq. 5).

The total energy is the external energy of a `BoneMetric` plus the internal energy of the articulation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.metric import BoneMetric, MetricEvaluation
from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.core.arrays import Affine, Affines, FloatArray, Points
from boneatlas.core.poses import (
    SCALE,
    TWIST_SIZE,
    apply_poses,
    compute_adjoint,
    compute_point_jacobian,
    create_rotation,
    create_translation,
    exp_twist,
    log_pose,
)

type Pins = Mapping[int, Points]
"""For each pinned bone, by index, a point of the patient that the bone must contain."""

# A prior with this precision holds a parameter constant.
_FIXED_PRECISION = 1e8


@dataclass(frozen=True)
class OptimizerConfig:
    """The parameters of the Gauss-Newton optimizer.

    The length of a step is the root mean square displacement of the points of a bone.

    Attributes:
        max_step_mm: The length to which longer steps are shortened.
        tolerance_mm: The step length below which the iteration has converged.
        damping_per_mm2: The Levenberg damping, as energy per squared step length.
        pin_sd_mm: The standard deviation of the Gaussian penalty on the distance from a bone to its pin.
        rigid_iterations: The iteration limit for the global rigid transform of the plain strategy.
        plain_iterations: The iteration limit per level for all bones in the plain strategy.
        root_iterations: The iteration limit for the first bone of the dynamic strategy.
        trial_iterations: The iteration limit per level for the trial poses of a newly activated bone.
        activation_iterations: The iteration limit for all bones after each activation.
        final_iterations: The iteration limit for all bones after the last activation.
        pin_release_iterations: The iteration limit for all bones after the pins are released.
    """

    max_step_mm: float = 5.0
    tolerance_mm: float = 0.15
    damping_per_mm2: float = 0.02
    pin_sd_mm: float = 0.3
    rigid_iterations: int = 15
    plain_iterations: int = 25
    root_iterations: int = 5
    trial_iterations: int = 3
    activation_iterations: int = 2
    final_iterations: int = 8
    pin_release_iterations: int = 10


DEFAULT_OPTIMIZER_CONFIG = OptimizerConfig()


def compute_displacement_matrix(points: Points) -> FloatArray:
    """Return the 7 x 7 matrix whose quadratic form is the mean squared displacement of `points` by a step."""
    jacobian = compute_point_jacobian(points).reshape(-1, TWIST_SIZE)
    return jacobian.T @ jacobian / len(points) + 1e-6 * np.eye(TWIST_SIZE)


def create_weak_prior_precision(centre: Points, log_scale_sd: float) -> FloatArray:
    """Return the precision of a prior that constrains a bone's scale about `centre`, and hardly its pose."""
    to_centre = compute_adjoint(create_translation(-centre))
    standard_deviations = np.array([*[0.5] * 3, *[30.0] * 3, log_scale_sd])
    return to_centre.T @ np.diag(standard_deviations**-2.0) @ to_centre


def compute_pin_residual(bone: Bone, pose: Affine, pin: Points) -> tuple[FloatArray, FloatArray]:
    """Return the vector from `pin` to `bone` in atlas space, and its 3 x 7 Jacobian.

    The residual is zero anywhere in the bone, and also at its centre, which in a vertebra is not bone.
    """
    points = np.vstack([bone.points, bone.centre])
    offsets = points - apply_poses(np.linalg.inv(pose), pin)
    distances = np.linalg.norm(offsets, axis=1)
    nearest_index, point_spacing_mm = distances.argmin(), np.cbrt(bone.volume_mm3 / len(points))
    excess_fraction = 1 - point_spacing_mm / max(distances[nearest_index], point_spacing_mm)
    return offsets[nearest_index] * excess_fraction, compute_point_jacobian(points[nearest_index])


def fit_single_bone(
    metrics: Sequence[BoneMetric],
    bone_index: int,
    initial_poses: Affines,
    displacement_matrix: FloatArray,
    prior_mean: Affine | Affines,
    prior_precision: FloatArray,
    max_iterations: int,
    config: OptimizerConfig = DEFAULT_OPTIMIZER_CONFIG,
) -> tuple[Affines, FloatArray]:
    """Fit one bone from each of `initial_poses`, with a Gaussian prior instead of the articulation.

    Args:
        metrics: The metric at each level, from coarse to fine.
        bone_index: The bone to fit.
        initial_poses: The poses from which the independent fits start.
        displacement_matrix: The result of `compute_displacement_matrix` for the bone.
        prior_mean: The mean pose of the prior: one for all fits, or one for each.
        prior_precision: The 7 x 7 precision of the twist from `prior_mean`.
        max_iterations: The iteration limit per level.
        config: The step control.

    Returns:
        The fitted poses, and the energy of each at the finest level, including the prior.
    """
    poses, bone_indices = initial_poses, [bone_index] * len(initial_poses)
    inverse_prior_mean = np.linalg.inv(prior_mean)
    for metric in metrics:
        for _ in range(max_iterations):
            evaluation = metric.evaluate(bone_indices, poses)
            gradient = evaluation.gradient + log_pose(inverse_prior_mean @ poses) @ prior_precision
            hessian = evaluation.hessian + prior_precision + config.damping_per_mm2 * displacement_matrix
            steps = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
            lengths_mm = _compute_norms(steps, displacement_matrix)
            poses = poses @ exp_twist(steps / np.maximum(lengths_mm / config.max_step_mm, 1)[:, None])
            if lengths_mm.max() < config.tolerance_mm:
                break
    prior_energy = _compute_norms(log_pose(inverse_prior_mean @ poses), prior_precision) ** 2 / 2
    return poses, metrics[-1].evaluate(bone_indices, poses).energy + prior_energy


class ArticulatedOptimizer:
    """Fits the poses of all bones of `atlas` to one image, given as `metrics` from coarse to fine."""

    def __init__(
        self,
        atlas: ArticulatedAtlas,
        metrics: Sequence[BoneMetric],
        config: OptimizerConfig,
        pins: Pins | None = None,
    ) -> None:
        self.atlas, self.metrics, self.config, self.pins = atlas, metrics, config, pins or {}
        self.displacement_matrices = np.array(
            [compute_displacement_matrix(bone.points) for bone in atlas.bones]
        )
        self.bone_indices = list(range(len(atlas.bones)))

    def run_plain_adaptation(self, initial_pose: Affine) -> Affines:
        """Fit a global rigid transform, and then all bones at once (Section 2.2, the paper's baseline)."""
        poses = self._create_rest_poses(self._fit_global_transform(initial_pose))
        for metric in self.metrics:
            poses, _ = self.optimize_poses(poses, self.bone_indices, metric, self.config.plain_iterations)
        return poses

    def run_dynamic_adaptation(self, root_index: int, root_pose: Affine) -> Affines:
        """Activate the bones one by one, starting with `root_index` (Section 3 and Eq. 5).

        A bone that is not yet active follows the others through the internal energy alone.
        """
        config, finest_metric, active_indices = self.config, self.metrics[-1], [root_index]
        poses, hessian = self.optimize_poses(
            self._create_rest_poses(root_pose), active_indices, finest_metric, config.root_iterations
        )
        for bone_index, predecessor_index, joint_index in self.atlas.articulation.get_activation_order(
            root_index
        ):
            trial_poses, energies = fit_single_bone(
                self.metrics,
                bone_index,
                poses[bone_index] @ self._create_trial_offsets(bone_index, predecessor_index, joint_index),
                self.displacement_matrices[bone_index],
                poses[bone_index],
                _compute_marginal_precision(hessian, bone_index),
                config.trial_iterations,
                config,
            )
            poses[bone_index] = trial_poses[energies.argmin()]
            active_indices.append(bone_index)
            poses, hessian = self.optimize_poses(
                poses, active_indices, finest_metric, config.activation_iterations
            )
        return self.optimize_poses(poses, active_indices, finest_metric, config.final_iterations)[0]

    def optimize_poses(
        self, poses: Affines, active_indices: list[int], metric: BoneMetric, max_iterations: int
    ) -> tuple[Affines, FloatArray]:
        """Minimize the total energy over all poses, with the external energy of `active_indices` only.

        Returns:
            The poses, and the Hessian of the last iteration, with shape `(7 n, 7 n)` for `n` bones.
        """
        config, bone_count = self.config, len(poses)
        for _ in range(max_iterations):
            _, gradient, hessian = self.atlas.articulation.compute_energy(poses)
            # These are views, so adding to them changes `gradient` and `hessian`.
            gradient_blocks = gradient.reshape(bone_count, TWIST_SIZE)
            hessian_blocks = hessian.reshape(bone_count, TWIST_SIZE, bone_count, TWIST_SIZE)
            external = metric.evaluate(active_indices, poses[active_indices])
            gradient_blocks[active_indices] += external.gradient
            hessian_blocks[active_indices, :, active_indices] += (
                external.hessian + config.damping_per_mm2 * self.displacement_matrices[active_indices]
            )
            for index, pin in self.pins.items():
                residual, jacobian = compute_pin_residual(self.atlas.bones[index], poses[index], pin)
                gradient_blocks[index] += jacobian.T @ residual / config.pin_sd_mm**2
                hessian_blocks[index, :, index] += (
                    jacobian.T @ jacobian / config.pin_sd_mm**2 * residual.any()
                )
            steps = -np.linalg.solve(hessian, gradient).reshape(bone_count, TWIST_SIZE)
            length_mm = float(_compute_norms(steps, self.displacement_matrices)[active_indices].max())
            poses = poses @ exp_twist(steps / max(length_mm / config.max_step_mm, 1))
            if length_mm < config.tolerance_mm:
                break
        return poses, hessian

    def compute_pin_energy(self, poses: Affines) -> float:
        """Return the penalty of the pins after `poses` have been optimized again without them.

        Releasing the pins exposes a fit that reaches a pin only by stretching a neighbouring joint.
        """
        if not self.pins:
            return 0.0
        released_poses, _ = ArticulatedOptimizer(self.atlas, self.metrics, self.config).optimize_poses(
            poses, self.bone_indices, self.metrics[-1], self.config.pin_release_iterations
        )
        residuals = [
            compute_pin_residual(self.atlas.bones[index], released_poses[index], pin)[0]
            for index, pin in self.pins.items()
        ]
        return float(np.square(residuals).sum()) / (2 * self.config.pin_sd_mm**2)

    def _fit_global_transform(self, initial_pose: Affine) -> Affine:
        """Fit the skeleton in its rest posture as one rigid body."""
        precision = np.zeros((TWIST_SIZE, TWIST_SIZE))
        precision[SCALE, SCALE] = _FIXED_PRECISION
        poses, _ = fit_single_bone(
            [_RigidSkeletonMetric(self.metrics[0], self.bone_indices)],
            0,
            initial_pose[None],
            self.displacement_matrices.mean(axis=0),
            initial_pose,
            precision,
            self.config.rigid_iterations,
            self.config,
        )
        return poses[0]

    def _create_rest_poses(self, pose: Affine) -> Affines:
        return np.tile(pose, (len(self.bone_indices), 1, 1))

    def _create_trial_offsets(self, bone_index: int, predecessor_index: int, joint_index: int) -> Affines:
        """Return the identity, translations along the chain of bones, and rotations about the joint."""
        anatomy = self.atlas.anatomy
        chain_vector = self.atlas.bones[bone_index].centre - self.atlas.bones[predecessor_index].centre
        max_fraction = anatomy.max_trial_translation_mm / (np.linalg.norm(chain_vector) + 1e-6)
        translation = chain_vector * min(anatomy.trial_translation_fraction, max_fraction)
        rotation_vectors = np.radians(anatomy.trial_rotation_deg) * np.vstack([np.eye(3), -np.eye(3)])
        return np.concatenate(
            [
                create_translation(np.outer([0, -1, 1], translation)),
                create_rotation(rotation_vectors, self.atlas.articulation.pivots[joint_index]),
            ]
        )


@dataclass(frozen=True)
class _RigidSkeletonMetric:
    """The sum of `metric` over `bone_indices`, presented as the metric of one bone at one pose."""

    metric: BoneMetric
    bone_indices: Sequence[int]

    def evaluate(self, bone_indices: Sequence[int], poses: Affines) -> MetricEvaluation:
        (pose,) = poses
        evaluation = self.metric.evaluate(self.bone_indices, np.tile(pose, (len(self.bone_indices), 1, 1)))
        return MetricEvaluation(*(values.sum(axis=0, keepdims=True) for values in vars(evaluation).values()))


def _compute_marginal_precision(hessian: FloatArray, bone_index: int) -> FloatArray:
    """Return the precision of one bone's twist when the twists of all other bones are free."""
    block = slice(bone_index * TWIST_SIZE, (bone_index + 1) * TWIST_SIZE)
    return np.linalg.inv(np.linalg.solve(hessian, np.eye(len(hessian))[:, block])[block])


def _compute_norms(twists: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return the square root of the quadratic form `matrix` for each twist."""
    return np.sqrt(np.maximum((twists[:, None] @ matrix @ twists[:, :, None])[:, 0, 0], 0))
