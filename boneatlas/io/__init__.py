"""Readers and writers of image, label and transform formats."""
