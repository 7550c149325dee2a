"""Physics and numerics: arrays in, arrays out."""
