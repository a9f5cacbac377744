"""Errors, options, records and file staging. Slicer's own process imports this package, so it uses only
the standard library.
"""
