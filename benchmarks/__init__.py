"""Side-by-side timings. `python -m benchmarks [NAME...]` runs them; docs/performance.md reads them."""
