"""Filters and distance maps that are evaluated only at selected voxels."""
