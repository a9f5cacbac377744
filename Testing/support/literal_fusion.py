"""A reference implementation of the equations of Arabi and Zaidi, on dense float64 volumes.

`foreground` and `in_fov` are boolean arrays whose first axis is the atlas. Each method returns its score, its
probability and the atlases' weights. Single-letter names are the paper's symbols.
"""

from functools import partial

import numpy as np
from scipy import ndimage

SPATIAL_AXES = (1, 2, 3)


def compute_distance_maps(foreground, in_fov, spacing):
    maps = np.zeros(foreground.shape)
    without_surface = []
    for j, (bone, fov_mask) in enumerate(zip(foreground, in_fov, strict=True)):
        background = fov_mask & ~bone
        if bone.any() and background.any():
            inside = ndimage.distance_transform_edt(~background, sampling=spacing)
            maps[j] = fov_mask * (inside - ndimage.distance_transform_edt(~bone, sampling=spacing))
        else:
            without_surface.append(j)
    count = (maps != 0).sum(0)
    mean_distance = np.where(count, np.abs(maps).sum(0) / np.maximum(count, 1), 1)
    for j in without_surface:
        maps[j] = in_fov[j] * np.where(foreground[j], mean_distance, -mean_distance)
    return maps


def compute_window_sum(array, window_mm, spacing):
    for axis, step in enumerate(spacing):
        side = 2 * int(window_mm / step / 2 + 1e-6) + 1
        array = ndimage.correlate1d(array.astype(float), np.ones(side), axis, mode="constant")
    return array


def divide_or_zero(numerator, denominator):
    return numerator / np.where(denominator == 0, np.inf, denominator)


def reshape_per_atlas(values):
    """Return one value for each atlas, in a shape that broadcasts over the voxels."""
    return np.reshape(values, (-1, 1, 1, 1))


def average_distance_maps(maps, in_fov, weights):
    signed_sum = (weights * maps).sum(0)
    probability = divide_or_zero((weights * np.maximum(maps, 0)).sum(0), (weights * np.abs(maps)).sum(0))
    return divide_or_zero(signed_sum, (weights * in_fov).sum(0)), probability, weights


def solve_vote(foreground, in_fov, spacing, settings):
    fraction = divide_or_zero(foreground.sum(0), in_fov.sum(0))
    return 2 * fraction - 1, fraction, reshape_per_atlas(np.ones(len(foreground)))


def solve_sba(foreground, in_fov, spacing, settings):
    maps = compute_distance_maps(foreground, in_fov, spacing)
    return average_distance_maps(maps, in_fov, reshape_per_atlas(np.ones(len(foreground))))


def solve_simple(foreground, in_fov, spacing, settings):
    maps, count = compute_distance_maps(foreground, in_fov, spacing), len(foreground)
    weights, selected = np.ones(count), list(range(count))
    for k in range(1, (settings.iterations or 12) + 1):
        estimate = average_distance_maps(maps, in_fov, reshape_per_atlas(weights))[0] > 1e-5
        if not estimate.any():
            estimate = 2 * foreground.sum(0) > in_fov.sum(0)
        phi = divide_or_zero((foreground & estimate).sum(SPATIAL_AXES), (in_fov & estimate).sum(SPATIAL_AXES))
        if k > 3:
            if k % 2 == 0:
                c = min(0.5 + 1.3 * (count - len(selected)) / (count / 2), 1.8)
            theta = phi[selected].mean() - c * phi[selected].std()
            remaining = [j for j in selected if phi[j] > theta - 1e-5]
            selected = remaining if len(remaining) >= 2 else selected
        weights = np.array([max(phi[j] * (j in selected), 1e-12) for j in range(count)])
    return average_distance_maps(maps, in_fov, reshape_per_atlas(weights))


def solve_staple(foreground, in_fov, spacing, settings, is_local):
    distance = np.abs(compute_distance_maps(foreground, in_fov, spacing))
    background, w = in_fov & ~foreground, divide_or_zero(foreground.sum(0), in_fov.sum(0))
    for _ in range(settings.iterations or 11):
        terms = np.array([w * foreground, w * in_fov, (1 - w) * background, (1 - w) * in_fov])
        true_positives, positives, true_negatives, negatives = terms.sum((2, 3, 4), keepdims=True)
        p = np.clip(divide_or_zero(true_positives, positives), 1e-6, 1 - 1e-6)
        q = np.clip(divide_or_zero(true_negatives, negatives), 1e-6, 1 - 1e-6)
        if is_local:
            true_positives, positives, true_negatives, negatives = (
                np.array([compute_window_sum(volume, settings.window_mm, spacing) for volume in term])
                for term in terms
            )
            p = np.clip((true_positives + p) / (positives + 1), 1e-3, 1 - 1e-3)
            q = np.clip((true_negatives + q) / (negatives + 1), 1e-3, 1 - 1e-3)
        a = (np.where(foreground, distance * p, 1) * np.where(background, (1 - p) / (distance + 1), 1)).prod(
            0
        )
        b = (np.where(background, distance * q, 1) * np.where(foreground, (1 - q) / (distance + 1), 1)).prod(
            0
        )
        w = a / (a + b) * foreground.any(0)
    return np.log(a / b), w, np.maximum(p + q - 1, 1e-6)


def solve_local_shape(foreground, in_fov, spacing, settings):
    maps, count = compute_distance_maps(foreground, in_fov, spacing), len(foreground)
    sum_window = partial(compute_window_sum, window_mm=settings.window_mm, spacing=spacing)
    mean_square = np.zeros(foreground.shape)
    for j in range(count):
        for s in range(count):
            squares = (maps[j] - maps[s]) ** 2 * in_fov[j] * in_fov[s]
            means = [
                divide_or_zero(sum_window(squares * mask), sum_window(mask)) for mask in foreground[[j, s]]
            ]
            mean_square[j] += (means[0] + means[1]) / 2 / count
    return average_distance_maps(maps, in_fov, np.sqrt(mean_square + 0.01) ** -settings.beta)


SOLVERS = {
    "vote": solve_vote,
    "sba": solve_sba,
    "g-simple": solve_simple,
    "g-staple": partial(solve_staple, is_local=False),
    "l-staple": partial(solve_staple, is_local=True),
    "l-shp": solve_local_shape,
}


def fuse_dense_labels(labels, in_fov, cts, spacing, method, settings):
    """Return the fused labels, the probability, the atlases' mean weights and the bone's HU."""
    labels = labels * in_fov
    union_score, probability, weights = SOLVERS[method](labels > 0, in_fov, spacing, settings)
    values = np.unique(labels[labels > 0])
    scores = np.array([SOLVERS[method](labels == value, in_fov, spacing, settings)[0] for value in values])
    scores[~np.array([(labels == value).any(0) for value in values])] = -np.inf
    best_score = scores.max(0)
    is_bone = (union_score if "staple" in method else (best_score + union_score) / 2) > 1e-5
    is_bone = (is_bone | ((labels > 0) == in_fov).all(0)) & (labels > 0).any(0)
    fused = values[np.argmax(scores >= best_score - 1e-5, axis=0)] * is_bone
    fractions = divide_or_zero(weights * in_fov, (weights * in_fov).sum(0))
    probability = np.where(is_bone, np.maximum(probability, 0.5), np.minimum(probability, 0.5))
    return fused, probability, fractions[:, is_bone].mean(1), (fractions * cts).sum(0) * is_bone
