"""Plans: the stages tied together, and their cache."""
