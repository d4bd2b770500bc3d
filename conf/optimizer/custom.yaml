# Any torch.optim class, e.g. optimizer._target_=torch.optim.RMSprop.
# Give it arguments with +optimizer.NAME=. Of the last three, null keeps the class's default.
name: custom
_target_: null
lr: 0.01
clip: null  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
momentum: null
nesterov: null
weight_decay: null
