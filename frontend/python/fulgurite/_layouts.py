"""Questions about strides. They may be named sizes, so each asks first what needs no guard."""

from collections.abc import Sequence
from typing import Any


def is_dense(sizes: Sequence[Any], strides: Sequence[Any], order: Sequence[int]) -> bool:
    """Whether the elements have no gaps between them, with the dims in that order, the outermost first."""
    step = 1
    for dim in reversed(order):
        if strides[dim] != step and sizes[dim] != 1:
            return 0 in sizes
        step *= sizes[dim]
    return True


def order_of(sizes: Sequence[Any], strides: Sequence[Any]) -> list[int]:
    """The dims of a dense tensor, the outermost first. For any other, their own order."""
    own = list(range(len(sizes)))
    if all(step == row_major for step, row_major in zip(strides, strides_in(sizes, own), strict=True)):
        return own
    order = sorted(own, key=lambda dim: (-strides[dim], sizes[dim] == 1))
    return order if is_dense(sizes, strides, order) else own


def strides_in(sizes: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= 1 if type(sizes[dim]) is int and not sizes[dim] else sizes[dim]
    return strides
