"""What the numbers mean: optimum, diagnosis, advice and ranking."""
