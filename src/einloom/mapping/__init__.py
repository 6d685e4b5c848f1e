"""Which process rank computes what."""
