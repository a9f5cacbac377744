"""Grids, volumes and the numerical operations on them. Nothing here touches a file."""
