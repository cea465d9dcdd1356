"""Sizes that change from call to call. docs/sizes.md is the manual.

named.py stands for such a size while a function is traced, and nodes.py is how PyTorch's C++ sees one.
arithmetic.py keeps Python's computations on them exact. naming.py decides which sizes get names.
"""
