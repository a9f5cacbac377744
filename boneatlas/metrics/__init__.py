"""Measures of a result against a reference.

Each of `overlap`, `fragments` and `surface_distance` has a dataclass of measures and one function that
computes it for two masks. To add a measure, add a field to one of them. `comparison` combines the three for
label maps, and `intensity` compares images.
"""
