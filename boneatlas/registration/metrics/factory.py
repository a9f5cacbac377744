"""Construction of the metrics that `METRICS` in `boneatlas.common.options.registration` lists."""

import pkgutil

from boneatlas.common.options.registration import get_metric_entry_point
from boneatlas.registration.metrics.base import FeatureMetric


def create_metric(name: str) -> FeatureMetric:
    """Return the metric `name`, or raise `InputError` if there is none."""
    return pkgutil.resolve_name(get_metric_entry_point(name))()
