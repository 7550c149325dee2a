"""Steps, cuts and fits, the recipe that lists them, and the runner."""
