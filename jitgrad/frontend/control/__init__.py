"""Python's control flow in a trace: loops whose body is traced once, and branches that need no guard.

`syntax` turns each loop body and each `if` into a function. `branches` runs such a function once for each way
through it, undoing its effects in between (`snapshot`), and merges them. `rolling` does that with a symbolic
step number, and makes a carry of whatever changed. What does not fit is left to Python, step by step.
"""
