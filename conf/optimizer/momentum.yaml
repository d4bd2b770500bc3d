# Gradient descent with momentum, as in torch.optim.SGD.
name: momentum
lr: ${oc.select:task.lr,0.01}
momentum: ${oc.select:task.momentum,0.9}  # auto: from the curvature, where that is known
nesterov: ${oc.select:task.nesterov,false}
weight_decay: 0
clip: null  # the largest gradient norm
