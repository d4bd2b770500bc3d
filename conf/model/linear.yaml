# weight . x + bias
name: linear
init:
  # An explicit start in the data's own units, e.g. [0.5,-1]; null: draw one.
  weight: ${oc.select:task.start.weight,null}
  bias: ${oc.select:task.start.bias,null}
  distribution: ${oc.select:task.start.distribution,torch}  # torch, normal, uniform or zeros
  scale: ${oc.select:task.start.scale,1}
