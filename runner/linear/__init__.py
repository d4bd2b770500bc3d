"""What only linear models have: weights in the data's units, an exact optimum, compiled steps."""
