"""Overrides and YAML to typed configs."""
