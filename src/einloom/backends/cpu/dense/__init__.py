"""Products and sums of dense and block-sparse tensors."""
