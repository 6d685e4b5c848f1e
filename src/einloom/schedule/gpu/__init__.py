"""Steps and tiles for a GPU, from the same groups and formulas as on the CPU."""
