"""Loops and branches that stay in the trace as one op. docs/python-loops.md is the manual.

public.py has our own three, and pytorch.py translates PyTorch's. While a function is traced, both come to
traced.py. A body is traced once, but stands for any number of steps, or none. So body.py refuses whatever it
would leave behind in autograd's state, and effects.py whatever it would leave in Python's.
"""
