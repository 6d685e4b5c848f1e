"""Moving blocks between process ranks."""
