# Gradient descent with momentum, as in torch.optim.SGD.
name: momentum
lr: ${oc.select:task.${model.name}.lr,${oc.select:task.lr,0.01}}
momentum: ${oc.select:task.momentum,0.9}  # auto: from the curvature, where that is known
nesterov: ${oc.select:task.nesterov,false}
weight_decay: ${oc.select:task.weight_decay,0}  # auto: chosen on the training rows
clip: ${oc.select:task.${model.name}.clip,null}  # the largest gradient norm
groups: []  # such as [{match: 'head.*', lr_scale: 10}, {match: '*.bias', weight_decay: 0}]
