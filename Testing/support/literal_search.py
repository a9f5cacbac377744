"""A slow, literal non-maximum suppression, with which the tests compare the fast versions."""

import math


def compute_chebyshev_distance(first, second):
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def suppress_literally(items, scores, min_distance, max_count, compute_distance=math.dist):
    """Visit the items from best to worst, and select each that is distant from all those selected so far."""
    selected = []
    for index in sorted(range(len(items)), key=lambda index: -scores[index]):
        distances = (compute_distance(items[index], items[other]) for other in selected)
        if len(selected) < max_count and all(distance > min_distance for distance in distances):
            selected.append(index)
    return selected
