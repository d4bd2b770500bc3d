"""Models as functions of a stack's parameters. Unlike the other parts, these import torch."""
