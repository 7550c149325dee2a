"""Point defects: where they lie, and the pattern that one of them makes."""
