# Binary cross-entropy, from logits.
name: bce
reduction: ${oc.select:task.bce_reduction,mean}
label_smoothing: 0
class_weight: null  # balanced: each class counts alike, however rare
