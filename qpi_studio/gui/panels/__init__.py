"""The panels docked at the sides of the window."""
