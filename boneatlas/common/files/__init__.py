"""Atomic outputs, portable paths and CSV tables."""
