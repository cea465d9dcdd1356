"""Operators, pointwise functions and reductions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _reflected(name: str) -> Callable[..., Any]:
    return lambda input, other, **kwargs: op(name, other, input, **kwargs)


@lowers("fmod prims.fmod")
def fmod(input: Tensor, other: Any) -> Tensor:
    return torch.where(input < 0, -(-input % abs(other)), input % abs(other))


@lowers("asinh")
def asinh(input: Tensor) -> Tensor:
    x = _floating(input)
    size = torch.where(x < 0, -x, x)
    near, far = size.clamp(max=1e8), size.clamp(min=1e8)
    found = torch.where(
        size < 1e8, torch.log1p(near + near * near / (1 + (1 + near * near).sqrt())), far.log() + math.log(2)
    )
    return torch.where(x < 0, -found, found)


@lowers("acosh")
def acosh(input: Tensor) -> Tensor:
    x = _floating(input)
    return torch.log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())


@lowers("hypot")
def hypot(input: Tensor, other: Tensor) -> Tensor:
    scale = torch.maximum(input.abs(), other.abs()).detach()
    scale = torch.where((scale > 0) & scale.isfinite(), scale, 1)
    return ((input / scale).square() + (other / scale).square()).sqrt() * scale


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def lowering(
        input: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        correction = int(unbiased) if correction is None else correction
        return spread(input, dim, correction=correction, keepdim=keepdim), input.mean(dim, keepdim)

    return lowering


@lowers("median")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return median(input.flatten(), 0)[0]
    values, indices = torch.atleast_1d(input).sort(dim=dim, stable=True)
    last = values.shape[dim] - 1
    place = torch.where(values.narrow(dim, last, 1).isnan(), last, last // 2)
    found = values.gather(dim, place), indices.gather(dim, place)
    return found if keepdim and input.dim() else tuple(x.squeeze(dim) for x in found)


@lowers("kthvalue")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    found = tuple(x.narrow(dim, k - 1, 1) for x in torch.atleast_1d(input).sort(dim=dim, stable=True))
    return found if keepdim and input.dim() else tuple(x.squeeze(dim) for x in found)


def _doubling(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A running reduction in a logarithmic number of passes."""
    size = x.shape[dim] if x.dim() else 1
    for reach in (1 << power for power in range(max(size - 1, 0).bit_length())):
        rest = combine(x.narrow(dim, 0, size - reach), x.narrow(dim, reach, size - reach))
        x = torch.cat([x.narrow(dim, 0, reach), rest], dim)
    return x


def _running(extreme: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def lowering(input: Tensor, dim: int) -> Any:
        x = torch.atleast_1d(input)
        is_record = (_doubling(x.detach(), dim, extreme) == x) | x.isnan()
        places = _doubling(
            (torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1) * is_record, dim, torch.maximum
        )
        return x.gather(dim, places).view(input.shape), places.view(input.shape)

    return lowering


@lowers("digamma special_digamma special_psi")
def digamma(input: Tensor) -> Tensor:
    x = op("stand_in", _floating(input))
    return op("jvp", [x.lgamma()], [x], [torch.ones_like(x)])[0]


@lowers("erfinv special_erfinv")
def erfinv(input: Tensor) -> Tensor:
    """Newton's method in f64, from Winitzki's approximation. Derivatives flow through the last two steps."""
    y = input.double()
    logarithm, shape = torch.log1p(-y.detach().square()), 0.147
    middle = 2 / (math.pi * shape) + logarithm / 2
    x = y.detach().sign() * ((middle.square() - logarithm / shape).sqrt() - middle).sqrt()
    for target in (y.detach(), y.detach(), y.detach(), y, y):
        x = x - (x.erf() - target) * x.square().exp() * (math.sqrt(math.pi) / 2)
    return torch.where(y.abs() == 1, y.detach() * math.inf, x).to(_floating(input).dtype)


_OPERATORS = {"pow": "pow", "floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "div": "div"}
_OPERATORS |= {"add": "add", "sub": "sub", "mul": "mul", "matmul": "matmul"}
_PRIMITIVES = (
    "abs neg sign reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil trunc isfinite"
)
_PRIMITIVES += " add sub mul pow maximum minimum remainder atan2 eq ne lt le gt ge where amax amin"

define({f"__{symbol}__": same_as(name) for symbol, name in _OPERATORS.items()})
define({f"__r{symbol}__": _reflected(name) for symbol, name in _OPERATORS.items()})
define({f"prims.{name}": same_as(name) for name in _PRIMITIVES.split()})
define(
    {
        "rsub": _reflected("sub"),
        "copysign": lambda input, other: _floating(input).abs() * (1 - 2 * torch.as_tensor(other).signbit()),
        "clip": same_as("clamp"),
        "clamp_min": lambda input, min: op("clamp", input, min),
        "clamp_max": lambda input, max: op("clamp", input, None, max),
        "sgn": same_as("sign"),
        "exp2 special_exp2": lambda input: 2.0**input,
        "erfc special_erfc": lambda input: (1 - input.double().erf()).to(_floating(input).dtype),
        "signbit": lambda input: (input < 0) | (input.reciprocal() < 0),
        "fmax": lambda input, other: torch.where((input >= other) | other.isnan(), input, other),
        "fmin": lambda input, other: torch.where((input <= other) | other.isnan(), input, other),
        "cummax": _running(torch.maximum),
        "cummin": _running(torch.minimum),
        "logcumsumexp": lambda input, dim: _doubling(input.clone(), dim, torch.logaddexp),
        "var_mean": _with_mean(torch.var),
        "std_mean": _with_mean(torch.std),
        "prims.fma": lambda a, b, c: a * b + c,
        "prims.sum": lambda input, dims: op("sum", input, dims) if dims else input.clone(),
        "prims.div": lambda a, b: torch.div(
            a, b, rounding_mode=None if torch.result_type(a, b).is_floating_point else "trunc"
        ),
    }
)
