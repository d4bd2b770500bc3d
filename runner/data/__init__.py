"""Datasets as NumPy arrays: generated or read, then split, encoded and scaled."""
