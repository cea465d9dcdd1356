"""Values that Python reads from tensors while a function is traced. docs/python-values.md is the manual.

deferred.py stands for such a value, and notes what Python computes from it. reader.py turns one into a
tensor again, or finds out what it is and guards that. operands.py and substitutions.py keep it deferred
through PyTorch's calls and through Python's own. settling.py decides when to stop compiling.
"""
