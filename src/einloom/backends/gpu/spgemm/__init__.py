"""Products of two sparse tensors on a device."""
