"""Lists the runs of a sweep, extends and prunes it, and has its stacks trained."""
