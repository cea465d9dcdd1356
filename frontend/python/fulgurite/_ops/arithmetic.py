"""Operators, pointwise functions, reductions and linear algebra."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as
from fulgurite._tracer import Unsupported


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _reflected(name: str) -> Callable[..., Any]:
    return lambda input, other, **kwargs: op(name, other, input, **kwargs)


def _comparing(name: str) -> Callable[..., Any]:
    return lambda input, other: op(name, input, other) if other is not None else NotImplemented


def _of_bools(logical: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(*operands: Any) -> Tensor:
        tensors = [torch.as_tensor(each) for each in operands]
        if any(each.dtype != torch.bool for each in tensors):
            raise Unsupported("bitwise ops can be compiled only for bools")
        return logical(*tensors)

    return lowering


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, other: input.copy_(function(input, other))


def _xor(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() != other.bool()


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


@lowers("cdist")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: object = None) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@lowers("einsum")
def einsum(*args: Any) -> Any:
    return (
        op("einsum", args[0], args[1] if isinstance(args[1], list | tuple) else args[1:])
        if isinstance(args[0], str)
        else NotImplemented
    )


@lowers("baddbmm")
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = torch.bmm(batch1, batch2) * alpha
    return product + input.to(product.dtype) * beta if beta else product


@lowers("linalg_det det")
def det(input: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(input)
    return sign * logarithm.exp()


@lowers("logdet")
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(input)
    return torch.where(sign < 0, math.nan, logarithm)


@lowers("linalg_cholesky_ex")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """A failure fails the call, whatever `check_errors` is."""
    return torch.linalg.cholesky(input, upper=upper), torch.zeros(input.shape[:-2], dtype=torch.int32)


_OPERATORS = {"pow": "pow", "floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "div": "div"}
_OPERATORS |= {"add": "add", "sub": "sub", "mul": "mul", "matmul": "matmul"}
_LOGICAL = {"and": torch.logical_and, "or": torch.logical_or, "xor": _xor}
_PRIMITIVES = (
    "abs neg sign reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil trunc isfinite"
)
_PRIMITIVES += " add sub mul pow maximum minimum remainder atan2 eq ne lt le gt ge where amax amin"

define({f"__{symbol}__": same_as(name) for symbol, name in _OPERATORS.items()})
define({f"__r{symbol}__": _reflected(name) for symbol, name in _OPERATORS.items()})
define({f"__{name}__": _comparing(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")})
define({f"__{name}__ __r{name}__ bitwise_{name}": _of_bools(each) for name, each in _LOGICAL.items()})
define({f"__i{name}__": _in_place(_of_bools(each)) for name, each in _LOGICAL.items()})
define({f"prims.{name}": same_as(name) for name in _PRIMITIVES.split()})
define(
    {
        "__invert__ bitwise_not": _of_bools(torch.logical_not),
        "rsub": _reflected("sub"),
        "logical_xor": _xor,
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
        "mv": same_as("matmul"),
        "inverse": same_as("linalg_inv"),
        "slogdet": same_as("linalg_slogdet"),
        "prims.sum": lambda input, dims: op("sum", input, dims) if dims else input.clone(),
        "prims.div": lambda a, b: torch.div(
            a, b, rounding_mode=None if torch.result_type(a, b).is_floating_point else "trunc"
        ),
    }
)
