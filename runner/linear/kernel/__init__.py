"""Compiles into one machine function what would be many calls to torch.

A step of a small linear model is a few hundred multiplications, so nearly all of its time in torch
goes on calling torch. A kernel is built from the parts' own `slope` and `update`, by running them
once on values that write code instead of computing.
"""

from functools import cache


@cache
def available() -> bool:
    """Whether llvmlite loads, and the system lets a program run code that it has made."""
    try:
        from llvmlite import binding

        binding.check_jit_execution()
    except (ImportError, OSError):
        return False
    return True
