# Fully connected layers, started as nn.Linear starts them.
name: mlp
hidden: [32]
activation: relu  # relu, tanh, sigmoid, gelu or silu
dropout: 0  # share of each hidden layer's outputs that a step leaves out
