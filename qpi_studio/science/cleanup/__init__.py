"""Finding and mending the faults of a measurement."""
