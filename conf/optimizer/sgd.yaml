# Plain gradient descent.
name: sgd
lr: ${oc.select:task.lr,0.01}
momentum: 0
nesterov: false
weight_decay: 0
clip: null  # the largest gradient norm
