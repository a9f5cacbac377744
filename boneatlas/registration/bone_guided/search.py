"""The exhaustive search for the atlas's rigid pose.

The search always maximises the cross-correlation of the features, whichever metric refines its results.
"""

from boneatlas.core.arrays import Affines
from boneatlas.registration.features import Features
from boneatlas.registration.sampling import Samples
from boneatlas.registration.search.driver import SearchTemplate, search_poses
from boneatlas.registration.search.feature_correlation import (
    DEFAULT_PEAK_CONFIG,
    MAX_SAMPLE_COUNT,
    FeatureCorrelationScorer,
    PeakConfig,
)
from boneatlas.registration.search.rotations import SearchConfig, create_search_rotations


def search_atlas_poses(
    samples: Samples,
    target: Features,
    pose_count: int,
    config: SearchConfig,
    peak_config: PeakConfig = DEFAULT_PEAK_CONFIG,
) -> Affines:
    """Return the `pose_count` rigid atlas-to-target matrices with the highest correlation, best first."""
    samples = samples.subsample(MAX_SAMPLE_COUNT)
    template = SearchTemplate(samples.points, samples.features, anchor=samples.points.mean(axis=0))
    return search_poses(
        FeatureCorrelationScorer(target, peak_config), template, create_search_rotations(config), pose_count
    )
