"""The built-in models with their gradients written out, for a whole stack. These import torch."""
