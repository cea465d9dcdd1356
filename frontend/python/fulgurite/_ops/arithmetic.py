"""Python's operators, and the other names that PyTorch has for pointwise ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as

_ARITHMETIC = {"pow": "pow", "floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "div": "div"}
_ARITHMETIC |= {"add": "add", "sub": "sub", "mul": "mul", "matmul": "matmul"}
_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BITWISE |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}

# PyTorch's decompositions end in these, its own primitives.
_PRIMS = "abs neg sign reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil trunc isfinite"
_PRIMS += " add sub mul pow maximum minimum remainder fmod atan2 eq ne lt le gt ge where amax amin"
_PRIMS += " real imag conj conj_physical"


def _reflected(name: str) -> Callable[..., Any]:
    return lambda input, other, **kwargs: op(name, other, input, **kwargs)


def _comparing(name: str) -> Callable[..., Any]:
    return lambda input, other: op(name, input, other) if other is not None else NotImplemented


@lowers("prims.div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.result_type(a, b)
    return torch.div(a, b, rounding_mode=None if dtype.is_floating_point or dtype.is_complex else "trunc")


@lowers("prims.var")
def variance(input: Tensor, dims: Any, correction: float | None = 1) -> Any:
    return op("var", input, dims, correction=correction)


@lowers("polygamma")
def polygamma(input: Any, n: Any) -> Any:
    """The method takes the tensor first, and the function the order."""
    return op("polygamma", n, input) if isinstance(input, Tensor) and isinstance(n, int) else NotImplemented


define({f"__{symbol}__": same_as(name) for symbol, name in (_ARITHMETIC | _BITWISE).items()})
define({f"__r{symbol}__": _reflected(name) for symbol, name in (_ARITHMETIC | _BITWISE).items()})
define({f"__i{symbol}__": same_as(f"{name}_") for symbol, name in _BITWISE.items()})
define({f"__{name}__": _comparing(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")})
define({f"prims.{name}": same_as(name) for name in _PRIMS.split()})
define(
    {
        "__invert__": same_as("bitwise_not"),
        "rsub": _reflected("sub"),
        "clip": same_as("clamp"),
        "prims.fma": same_as("fma"),
        "prims.sum": lambda input, dims: op("sum", input, dims) if dims else input.clone(),
    }
)
