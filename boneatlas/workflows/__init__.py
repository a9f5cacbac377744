"""Whole jobs from files to results, with one module for each public function."""
