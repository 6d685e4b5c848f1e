"""The host, its memory and threads, and the constants that costs are made of."""
