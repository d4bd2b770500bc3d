# Cross-entropy of a softmax over two or more classes.
name: cross_entropy
reduction: mean
