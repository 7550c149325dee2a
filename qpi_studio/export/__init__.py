"""Figures, tables and data for papers."""
