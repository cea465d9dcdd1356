"""Ops whose result's shape depends on elements. At first such a size is read like any other value, and the
trace holds while it stays the same. Once one has changed, the code measures it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op
from fulgurite._ops.values import constant, elements_now
from fulgurite._private import tree_map_only, untraced
from fulgurite._tracer import Mismatch, Unsupported, current
from fulgurite._values.deferred import is_size

_LEAST_BOUND = 16


def _size(count: Tensor) -> Any:
    """For a count that has no bound of its own. It is given one, which is guarded."""
    tracer = current()
    if tracer.options.strict and constant(count) is None:
        raise Unsupported(
            "the shape of its result depends on a tensor's values, with no bound, and a function that is "
            "strict or exported cannot read them. Give the size"
        )
    is_measured = constant(count) is None and tracer.sizes.may_measure()
    value = tracer.reader.preview(count) if is_measured else elements_now(count)
    with untraced():
        size = int(value)
    if not is_measured:
        return size
    bound = max(2 << size.bit_length(), _LEAST_BOUND)
    tracer.reader.guard((count >= 0) & (count <= bound), is_branch=False)
    return tracer.sizes.measure(count, bound)


@lowers("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if (value := constant(input)) is not None:
        with untraced():
            found = value.nonzero(as_tuple=as_tuple)
        return tree_map_only(Tensor, current().literal, found)
    input = input.reshape(1) if as_tuple and not input.dim() else input
    if current().sizes.may_measure(is_steady_likely=not any(map(is_size, input.shape))):
        rows = op("nonzero", input)
    else:
        rows = op("nonzero_static", input, size=_size((input != 0).sum()))
    columns = rows.t().contiguous()  # as PyTorch lays them out
    return tuple(columns[dim].clone() for dim in range(input.dim())) if as_tuple else columns.t()


@lowers("masked_select")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    input, mask = (input, mask) if input.shape == mask.shape else torch.broadcast_tensors(input, mask)
    return input[mask]


def _distinct(name: str) -> Callable[..., Any]:
    def lowering(input: Tensor, *args: Any, dim: Any = None, **kwargs: Any) -> Any:
        if (
            dim is not None
            or constant(input) is not None
            or not current().sizes.may_measure(is_steady_likely=False)
        ):
            raise Mismatch("")
        return op(name, input, *args, **kwargs)

    return lowering


@lowers("narrow")
def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Any:
    counts = [each for each in (start, length) if isinstance(each, Tensor)]
    if not counts or (any(constant(each) is None for each in counts) and current().sizes.may_measure()):
        return NotImplemented
    return input.narrow(dim, *[int(each) if isinstance(each, Tensor) else each for each in (start, length)])


@lowers("bincount")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if input.dim() != 1 or input.is_floating_point() or input.dtype == torch.bool or minlength < 0:
        return NotImplemented
    if weights is not None and (weights.shape != input.shape or weights.requires_grad or not input.numel()):
        return NotImplemented
    size = _size((input.long().max() + 1).clamp_min(minlength)) if input.numel() else minlength
    op("check", (input >= 0).all(), "bincount only supports 1-d non-negative integral inputs.")
    if weights is None:
        weights = torch.ones_like(input, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(size).index_add(0, input.long(), weights)


@lowers("repeat_interleave")
def repeat_interleave(input: Tensor, repeats: Any = None, dim: Any = None, *, output_size: Any = None) -> Any:
    if output_size is not None or not isinstance(repeats, Tensor) or repeats.dim() > 1:
        return NotImplemented
    length = input.numel() if dim is None else input.shape[dim]
    total = _size(repeats.sum() * (length if repeats.numel() == 1 else 1))
    return torch.repeat_interleave(input, repeats, dim, output_size=total)


@lowers("one_hot")
def one_hot(input: Tensor, num_classes: int = -1) -> Any:
    if num_classes != -1 or not input.numel():
        return NotImplemented
    return torch.nn.functional.one_hot(input, _size(input.max() + 1))


@lowers("where")
def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    return condition.nonzero(as_tuple=True) if input is None and other is None else NotImplemented


define({name: _distinct(name) for name in ("unique", "unique_consecutive")})
define({"argwhere": lambda input: input.nonzero()})
