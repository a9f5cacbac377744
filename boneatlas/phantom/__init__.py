"""Synthetic anatomy with known ground truth, for the demo, the self-tests and the benchmarks."""

from boneatlas.phantom.regions import REGIONS
from boneatlas.phantom.skeleton import BONE_NAMES
from boneatlas.phantom.subject import Subject, make_subject

__all__ = ["BONE_NAMES", "REGIONS", "Subject", "make_subject"]
