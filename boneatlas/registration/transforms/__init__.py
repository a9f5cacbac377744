"""Spatial transforms, their inversion, and the warping of images. `base` states the interface."""
