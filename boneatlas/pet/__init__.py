"""Tissue classification, pseudo-CT, attenuation maps, PET simulation and SUV bias."""
