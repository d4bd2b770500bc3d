# A linear model followed by a sigmoid (two classes) or a softmax (more).
defaults: [linear, _self_]
name: logistic
