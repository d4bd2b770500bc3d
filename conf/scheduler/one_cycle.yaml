# torch's OneCycleLR with cycle_momentum=False.
# Rise to optimizer.lr, then fall to almost zero, step by step.
name: one_cycle
pct_start: 0.3           # share of the steps that rise
div_factor: 25           # the first rate is the peak over this
final_div_factor: 10000  # and the last is the first over this
warmup: 0  # epochs of linear rise before the schedule starts
