# A torch.optim.lr_scheduler class, or your own function of (step, total steps) that returns the
# factor on the rate. Give it arguments with +scheduler.NAME=.
name: custom
_target_: null
interval: null  # step or epoch: how often a class's step() is called
warmup: 0  # epochs of linear rise before the schedule starts
