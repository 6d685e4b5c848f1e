"""Applications, written as programs on the public names."""
