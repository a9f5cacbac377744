"""Optimizers that fit a transform to a metric."""
