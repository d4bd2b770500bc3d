# The same rate throughout.
name: constant
