"""Small phantom subjects that several tests share."""

from functools import cache

from boneatlas.phantom import make_subject

SPACING_MM = 3.0


@cache
def create_neck_subject(seed):
    return make_subject(seed, "neck", SPACING_MM)
