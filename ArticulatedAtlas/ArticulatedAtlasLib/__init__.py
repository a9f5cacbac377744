"""The logic, panel and self-test of the Articulated Atlas module."""
