# Your own function of (step, total steps), which returns the factor on the rate.
# Give it arguments with +scheduler.NAME=.
name: custom
_target_: null
warmup: 0  # epochs of linear rise before the schedule starts
