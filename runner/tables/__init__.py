"""Reads files and frames. Every guess about spreadsheets is made here."""
