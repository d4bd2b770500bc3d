# Binary cross-entropy, from logits.
name: bce
reduction: ${oc.select:task.bce_reduction,mean}
