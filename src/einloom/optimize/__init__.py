"""Rewrites from a traced graph to cheaper equivalents."""
