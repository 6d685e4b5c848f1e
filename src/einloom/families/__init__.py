"""A few size-free mappings that together serve every size and number of ranks."""
