"""Takes planned runs to their results: stacking, restoring, scheduling and workers."""
