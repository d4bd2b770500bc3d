# Multiply the rate by gamma every step_size epochs.
name: step
step_size: 50
gamma: 0.5
warmup: 0  # epochs of linear rise before the schedule starts
