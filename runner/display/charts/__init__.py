"""Prepares each chart once, as plain data. `png` draws it with matplotlib, the page with Plotly."""
