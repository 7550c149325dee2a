"""Everything that the user has open, as one immutable value and as a file."""
