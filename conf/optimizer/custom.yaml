# Any torch.optim class, e.g. optimizer._target_=torch.optim.RMSprop.
# Give it arguments with +optimizer.NAME=. Those that are null keep the class's default.
name: custom
_target_: null
lr: 0.01
momentum: null
nesterov: null
weight_decay: null
