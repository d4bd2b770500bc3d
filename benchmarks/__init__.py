"""Side-by-side timings for docs/performance.md. Run them with `python -m benchmarks [NAME...]`."""
