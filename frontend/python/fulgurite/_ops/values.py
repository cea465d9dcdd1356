"""Calls that give Python a tensor's elements."""

import math
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers
from fulgurite._ops.tensors import describe
from fulgurite._private import untraced
from fulgurite._tracer import current

_LONGEST_DEFERRED_LIST = 1024  # each of its numbers costs a microsecond or two at every call


def constant(input: Tensor) -> Tensor | None:
    """Its elements, if they are the same at every call."""
    return current().scope.constants.value(input)


@lowers("item")
def item(input: Tensor) -> Any:
    if (value := constant(input)) is not None:
        with untraced():
            return value.item()
    if input.numel() != 1:
        raise RuntimeError(f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return current().reader.elements(input)[0]


def elements_now(input: Tensor) -> Tensor:
    value = constant(input)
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
    if input.numel() > _LONGEST_DEFERRED_LIST or constant(input) is not None:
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
    if (value := constant(input)) is not None:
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
    if input.dim() or ((tracer.options.strict or tracer.reader.is_in_body) and constant(input) is None):
        return describe(input)
    return format(item(input), format_spec)


define(
    {
        "__int__": lambda input: int(current().reader.defer(int, item(input))),
        "__float__": lambda input: float(item(input)),
        "__complex__": lambda input: complex(item(input)),
        "equal": lambda input, other: input.shape == other.shape and item((input == other).all()),
        "allclose": lambda *args, **kwargs: item(torch.isclose(*args, **kwargs).all()),
        "__contains__": lambda input, element: bool((input == element).any()),
    }
)
