"""Image similarity metrics.

`base` states the `FeatureMetric` interface, and `factory` creates its implementations. `mutual_information`
has the joint histogram and the derivatives from which a metric for images of different contrast is built.
"""
