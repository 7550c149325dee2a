"""Compressed sensing: complete maps from spectra at a random fraction of the positions."""
