"""`optimizer.lr=auto`."""
