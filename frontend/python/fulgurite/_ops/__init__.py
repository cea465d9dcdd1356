"""Lowerings: PyTorch's functions that the op table lacks or spells differently, in terms of its ops.

They are ordinary PyTorch code, traced in turn, so none has a derivative of its own.
"""

from fulgurite._ops import arithmetic, autograd, creation, indexing, layers, recurrent, shapes, tensors  # noqa: F401
from fulgurite._ops.registry import LOWERINGS
from fulgurite._ops.tensors import lay_out

__all__ = ["LOWERINGS", "lay_out"]
