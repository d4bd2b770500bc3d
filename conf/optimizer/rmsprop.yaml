# As in torch.optim.RMSprop: each step is divided by the gradient's recent size.
name: rmsprop
lr: ${oc.select:task.adam_lr,0.01}
alpha: 0.99
eps: 1e-8
momentum: 0
weight_decay: ${oc.select:task.weight_decay,0}  # auto: chosen on the training rows
clip: null  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
