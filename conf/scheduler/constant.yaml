# The same rate throughout.
name: constant
warmup: 0  # epochs of linear rise before the schedule starts
