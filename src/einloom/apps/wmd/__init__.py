"""Word mover's distance, regularised by entropy."""

from einloom.apps.wmd.distances import wmd

__all__ = ["wmd"]
