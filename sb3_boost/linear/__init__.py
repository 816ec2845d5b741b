"""Feature maps and linear models: arrays in, arrays out."""
