"""Builds from a config what its runs share, and refuses what could not train."""
