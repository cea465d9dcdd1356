"""Lowerings: PyTorch's calls that the op table spells differently, translated into its ops.

The mathematics is all in the table. A lowering is ordinary PyTorch code, and is traced in turn.
"""

from fulgurite._ops import (  # noqa: F401
    arithmetic,
    autograd,
    creation,
    indexing,
    layers,
    linalg,
    packed,
    selections,
    shapes,
    tensors,
    values,
)
from fulgurite._ops.registry import LOWERINGS
from fulgurite._ops.tensors import lay_out

__all__ = ["LOWERINGS", "lay_out"]
