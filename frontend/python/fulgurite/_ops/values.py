"""Calls that give Python a tensor's elements, and ops whose result's shape depends on elements. Such a size
is read like any other value, so the trace holds while it stays the same."""

import math
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op
from fulgurite._ops.tensors import describe
from fulgurite._private import tree_map_only, untraced
from fulgurite._tracer import Unsupported, current

_LONGEST_DEFERRED_LIST = 1024  # each of its numbers costs a microsecond or two at every call


def _constant(input: Tensor) -> Tensor | None:
    """Its elements, if they are the same at every call."""
    return current().scope.constants.value(input)


@lowers("item")
def item(input: Tensor) -> Any:
    if (value := _constant(input)) is not None:
        with untraced():
            return value.item()
    if input.numel() != 1:
        raise RuntimeError(f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return current().reader.elements(input)[0]


def elements_now(input: Tensor) -> Tensor:
    value = _constant(input)
    return current().reader.pin(input) if value is None else value


@lowers("_local_scalar_dense")
def item_now(input: Tensor) -> Any:
    """For PyTorch's C++, which takes only a real number."""
    return current().reader.now(item(input))


@lowers("__bool__ is_nonzero")
def truth(input: Tensor) -> bool:
    if input.numel() != 1:
        count = "more than one value" if input.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return bool(item(input))


@lowers("tolist")
def tolist(input: Tensor) -> Any:
    if input.numel() > _LONGEST_DEFERRED_LIST or _constant(input) is not None:
        value = elements_now(input)
        with untraced():
            return value.tolist()
    nested = current().reader.elements(input)
    for dim in reversed(range(input.dim())):
        size = input.shape[dim]
        nested = [nested[at * size : (at + 1) * size] for at in range(math.prod(input.shape[:dim]))]
    return nested[0]


@lowers("numpy")
def numpy(input: Tensor, *, force: bool = False) -> Any:
    if (value := _constant(input)) is not None:
        with untraced():
            return value.numpy()
    if input.requires_grad and torch.is_grad_enabled() and not force:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    return current().reader.array(input)


@lowers("__array__")
def array(input: Tensor, dtype: Any = None) -> Any:
    made = current().reader.now(numpy(input))
    return made if dtype is None else made.astype(dtype, copy=False)


@lowers("__format__")
def format_(input: Tensor, format_spec: str = "") -> str:
    tracer = current()
    if input.dim() or ((tracer.options.strict or tracer.reader.is_in_body) and _constant(input) is None):
        return describe(input)
    return format(item(input), format_spec)


def _size(count: Tensor) -> int:
    if current().options.strict and _constant(count) is None:
        raise Unsupported(
            "the shape of its result depends on a tensor's values, which a function that is strict or "
            "exported cannot read. Keep the shape, and mask with torch.where"
        )
    value = elements_now(count)
    with untraced():
        return int(value)


def _places_of_true(mask: Tensor) -> Tensor:
    """In the flattened mask. Each true element goes to the place that is its rank among them, and each false
    one to a spare place at the end."""
    flat = mask.reshape(-1)
    count = _size(flat.sum())
    ranks = torch.where(flat, flat.cumsum(0) - 1, count)
    return (
        torch.zeros(count + 1, dtype=torch.int64).scatter(0, ranks, torch.arange(len(flat)))[:count].clone()
    )


@lowers("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if (value := _constant(input)) is not None:
        with untraced():
            found = value.nonzero(as_tuple=as_tuple)
        return tree_map_only(Tensor, current().literal, found)
    places, sizes = _places_of_true(input != 0), input.shape or [1] * as_tuple
    columns = [places // max(math.prod(sizes[dim + 1 :]), 1) % max(size, 1) for dim, size in enumerate(sizes)]
    if as_tuple:
        return tuple(columns)
    return torch.stack(columns).t() if columns else places.new_zeros(len(places), 0)


@lowers("masked_select")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    input, mask = torch.broadcast_tensors(input, mask)
    return input.reshape(-1).index_select(0, _places_of_true(mask))


@lowers("bincount")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if input.dim() != 1 or input.is_floating_point() or input.dtype == torch.bool or minlength < 0:
        return NotImplemented
    if weights is not None and (weights.shape != input.shape or weights.requires_grad or not len(input)):
        return NotImplemented
    size = _size((input.long().max() + 1).clamp_min(minlength)) if len(input) else minlength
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


define(
    {
        "__int__": lambda input: int(current().reader.defer(int, item(input))),
        "__float__": lambda input: float(item(input)),
        "__complex__": lambda input: complex(item(input)),
        "argwhere": lambda input: input.nonzero(),
        "equal": lambda input, other: input.shape == other.shape and item((input == other).all()),
        "allclose": lambda *args, **kwargs: item(torch.isclose(*args, **kwargs).all()),
        "__contains__": lambda input, element: bool((input == element).any()),
    }
)
