# Plain gradient descent.
name: sgd
lr: ${oc.select:task.lr,0.01}
momentum: 0
nesterov: false
weight_decay: ${oc.select:task.weight_decay,0}  # auto: chosen on the training rows
clip: null  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
