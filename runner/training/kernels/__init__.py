"""Compiles all the steps of a small linear model into one machine function.

A step of such a model is a few hundred multiplications, so nearly all of its time in torch goes on
calling torch. A kernel is built from the parts' own `slope` and `update`, by running them once on
values that write machine code instead of computing.
"""
