"""What a program computes: specs, nodes and the rules that build them."""
