"""Quantities drawn from real-space maps: gaps, modulations, strain, and how two maps compare."""
