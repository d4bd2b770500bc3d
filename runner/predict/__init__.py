"""Applies stored models to new rows."""
