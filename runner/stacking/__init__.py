"""The plain loop's numbers, sooner: each call to torch serves all the runs of a stack.

A stack's parameters are one tensor, `theta`, with a row of P numbers for each of K runs.
"""
