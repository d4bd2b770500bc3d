# As in torch.optim.AdamW: Adam, with a decay that shrinks the parameters directly.
name: adamw
lr: ${oc.select:task.adam_lr,0.001}
momentum: 0.9  # beta1
beta2: 0.999
eps: 1e-8
weight_decay: 0.01
clip: null  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
