# Any torch.optim class, e.g. optimizer._target_=torch.optim.RMSprop.
# Give it arguments with +optimizer.NAME=. Of the last three, null keeps the class's default.
name: custom
_target_: null
lr: 0.01
clip: null  # the largest gradient norm
momentum: null
nesterov: null
weight_decay: null
