"""Comparisons and bitwise ops. The table has no op on bits, so those of integers are made of arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op


def _comparing(name: str) -> Callable[..., Any]:
    return lambda input, other: op(name, input, other) if other is not None else NotImplemented


def _common_bits(a: Tensor, b: Tensor) -> Tensor:
    limits = torch.iinfo(a.dtype)
    weights = 2 ** torch.arange(limits.max.bit_length(), dtype=a.dtype)
    bits = [x.unsqueeze(-1) // weights % 2 for x in (a, b)]
    return (bits[0] * bits[1] * weights).sum(-1, dtype=a.dtype) + ((a < 0) & (b < 0)).to(a.dtype) * limits.min


def _bitwise(of_bools: Callable[..., Tensor], of_integers: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(input: Any, other: Any) -> Tensor:
        dtype = torch.result_type(input, other)
        if dtype.is_floating_point:
            raise RuntimeError(f"bitwise ops take integers and bools, not {dtype}")
        a, b = (torch.as_tensor(each).to(dtype) for each in (input, other))
        return (of_bools if dtype == torch.bool else of_integers)(a, b)

    return lowering


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, other: input.copy_(function(input, other))


@lowers("__invert__ bitwise_not")
def invert(input: Tensor) -> Tensor:
    return input ^ (True if input.dtype == torch.bool else -1)


def _power_of_two(input: Any, other: Any) -> Tensor:
    return 2 ** torch.as_tensor(other).to(torch.result_type(input, other))


def _shift_left(input: Any, other: Any) -> Tensor:
    return input * _power_of_two(input, other)


def _shift_right(input: Any, other: Any) -> Tensor:
    power = _power_of_two(input, other)  # which overflows if no bit would be left
    return torch.where(power > 0, input // power.clamp(min=1), -torch.as_tensor(input < 0).to(power.dtype))


_OPERATORS = {
    ("and", "and"): _bitwise(torch.logical_and, _common_bits),
    ("or", "or"): _bitwise(torch.logical_or, lambda a, b: a + b - _common_bits(a, b)),
    ("xor", "xor"): _bitwise(torch.ne, lambda a, b: a + b - 2 * _common_bits(a, b)),
    ("lshift", "left_shift"): _shift_left,
    ("rshift", "right_shift"): _shift_right,
}

define({f"__{name}__": _comparing(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")})
define({f"__{symbol}__ bitwise_{name}": each for (symbol, name), each in _OPERATORS.items()})
define({f"__i{symbol}__": _in_place(each) for (symbol, _), each in _OPERATORS.items()})
define({"logical_xor": lambda input, other: input.bool() != other.bool()})
