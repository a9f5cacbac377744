"""The exhaustive search for a template's rigid pose: every translation, at each of many rotations.

`driver.search_poses` runs the search with any `driver.TranslationScorer`. The scorers are:

| Module | The template's values | Suited to |
|---|---|---|
| `feature_correlation` | Three feature channels | An atlas of the target's contrast, even partly outside it |
| `ncc` | Intensities | A small template whose anchor can lie at only some of the voxels |
| `class_variance` | Tissue classes | An MR of unknown contrast |

`rotations` creates the sets of rotations, and `score_maps` finds the peaks in a scorer's output.
"""
