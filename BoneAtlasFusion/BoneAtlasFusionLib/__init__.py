"""The logic, panel and self-test of the Bone Atlas Fusion module."""
