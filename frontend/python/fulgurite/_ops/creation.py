"""Factories."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._constants import tensors_in
from fulgurite._ops.registry import define, lowers, op, same_as
from fulgurite._private import untraced
from fulgurite._proxy import Proxy
from fulgurite._tracer import current


@lowers("tensor")
def tensor(data: Any, dtype: torch.dtype | None = None) -> Any:
    if isinstance(data, Tensor):
        return data.detach().to(dtype, copy=True)
    if tensors_in(data):
        items = [tensor(item, dtype) for item in data]
        return torch.stack(
            [x.reshape(()) if isinstance(item, Tensor) else x for item, x in zip(data, items, strict=True)]
        )
    if type(data) in (bool, int, float, complex):
        return NotImplemented
    with untraced():
        value = torch.tensor(data, dtype=dtype)
    return current().literal(value)


@lowers("as_tensor asarray")
def as_tensor(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    if shared := current().arrays.share(data, dtype):
        return shared[0]
    return data.to(dtype) if isinstance(data, Tensor) else torch.tensor(data, dtype=dtype)


@lowers("lift_fresh lift_fresh_copy")
def lift_fresh(input: Tensor) -> Tensor:
    """What torch.from_numpy and the like have just made."""
    if shared := current().arrays.take_expected():
        return shared[0]
    with untraced():
        value = None if isinstance(input, Proxy) else input.clone()
    return input if value is None else current().literal(value)


def _in_dtype_of(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, *args, dtype=None, **kwargs: factory(*args, dtype=dtype or input.dtype, **kwargs)


@lowers("new")
def new(input: Tensor, *args: Any) -> Tensor:
    are_sizes = args and all(isinstance(each, int | torch.Size) for each in args)
    return input.new_zeros(*args) if are_sizes else input.new_tensor(args[0] if args else [])


def _zeros_in_order(size: Any, physical_layout: Any, dtype: torch.dtype | None = None) -> Tensor:
    stored = torch.zeros([size[dim] for dim in physical_layout], dtype=dtype)
    return stored.permute([list(physical_layout).index(dim) for dim in range(len(size))]).clone()


def _zeros_with_strides(size: Any, stride: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Its dims lie in the order of those strides, with no gaps."""
    return _zeros_in_order(size, sorted(range(len(size)), key=lambda dim: -stride[dim]), dtype)


define(
    {
        "empty": lambda *args, **kwargs: torch.zeros(*args, **kwargs),
        "empty_like": same_as("zeros_like"),
        "empty_permuted": _zeros_in_order,
        "empty_strided": _zeros_with_strides,
        "new_empty_strided": _in_dtype_of(_zeros_with_strides),
        "scalar_tensor": lambda s, dtype=None: torch.full((), s, dtype=dtype or torch.get_default_dtype()),
        "new_zeros new_empty": _in_dtype_of(torch.zeros),
        "new_ones": _in_dtype_of(torch.ones),
        "new_full": _in_dtype_of(torch.full),
        "new_tensor": _in_dtype_of(torch.tensor),
        "prims.iota": lambda length, *, start, step, dtype: op("arange", length, dtype=dtype) * step + start,
    }
)
