# Half the squared error up to delta, linear beyond it.
name: huber
reduction: mean
delta: 1  # in the target's own units
