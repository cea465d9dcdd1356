"""PyTorch's autograd, inside a trace and around a compiled call.

Inside, graph.py takes gradients, and functions.py and hooks.py bring in backward code that the user wrote.
Around, results.py makes tensors of a program's buffers, and tape.py puts them on PyTorch's own tape.
"""
