"""Bone-guided registration of an atlas to a target."""
