# Lower the rate to zero along half a cosine, over all the epochs.
name: cosine
interval: step  # or epoch: how often the rate changes
warmup: 0  # epochs of linear rise before the schedule starts
