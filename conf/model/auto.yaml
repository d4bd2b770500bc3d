# linear for a numeric target, logistic for classes.
defaults: [linear, _self_]
name: auto
