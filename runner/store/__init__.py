"""Run and sweep folders."""
