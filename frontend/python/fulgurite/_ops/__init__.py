"""Lowerings: PyTorch's functions that the op table lacks or spells differently, in terms of its ops.

They are ordinary PyTorch code, traced in turn, so none has a derivative of its own.
"""

from fulgurite._ops import (  # noqa: F401
    arithmetic,
    autograd,
    creation,
    indexing,
    layers,
    linalg,
    logic,
    shapes,
    tensors,
)
from fulgurite._ops.registry import LOWERINGS
from fulgurite._ops.tensors import NEEDS_ELEMENTS, lay_out

__all__ = ["LOWERINGS", "NEEDS_ELEMENTS", "lay_out"]
