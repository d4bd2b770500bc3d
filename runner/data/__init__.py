"""From a table to rows that are split, filled, encoded and scaled."""
