"""The linked pictures in the middle of the window."""
