# As in torch.optim.Adam. Its steps do not scale with the gradient, so it has a rate of its own.
name: adam
lr: ${oc.select:task.adam_lr,0.01}
momentum: 0.9  # beta1
beta2: 0.999
eps: 1e-8
weight_decay: ${oc.select:task.weight_decay,0}  # auto: chosen on the training rows
clip: null  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
