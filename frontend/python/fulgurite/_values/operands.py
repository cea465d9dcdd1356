"""Deferred numbers as arguments of PyTorch's calls. Where a tensor can do the same job, one takes the
number's place. Anywhere else the number is settled."""

import math
import operator
import types
from typing import Any

import torch
from torch import Tensor

from fulgurite._private import untraced
from fulgurite._tracer import Tracer
from fulgurite._values.deferred import has_deferred, is_deferred, parts_of, settled, with_samples
from fulgurite._watch.objects import words

_POINTWISE = words(
    "add sub subtract rsub mul multiply div divide true_divide truediv floor_divide floordiv remainder mod "
    "lt le gt ge eq ne clamp clamp_min clamp_max clip lerp where masked_fill fill addcmul addcdiv"
)
_FACTORIES = words("tensor as_tensor scalar_tensor new_tensor full full_like new_full")
_FACTORS = {"alpha": 1, "value": 1}  # keywords, with the place of the operand that each multiplies

# An op on a narrower float keeps a number wider than that, which a tensor of its dtype would not be.
_EXACT = (torch.float32, torch.float64, torch.int64)


# PyTorch's own spellings of Python's functions, which Dynamo's graphs have for sizes.
_SYMBOLIC: dict[str, Any] = {"sym_int": int, "sym_float": float, "sym_min": min, "sym_max": max}
_SYMBOLIC |= {"sym_sqrt": math.sqrt, "_sym_sqrt": math.sqrt, "sym_not": operator.not_}


def _for_op(given: Any) -> Any:
    return settled(given, but_for_sizes=True)


def _stem(name: str) -> str:
    """It is the same for add, add_, __add__, __radd__ and __iadd__."""
    stem = name.strip("_")
    return stem[1:] if name.startswith("__") and stem[1:] in _POINTWISE and stem not in _POINTWISE else stem


def _is_number(given: Any) -> bool:
    return is_deferred(given) and isinstance(given.sample, int | float)


def _dtype_for(number: Any, others: list[Any]) -> torch.dtype:
    """The dtype in which an op on `others` would take the number."""
    models = [(each.dtype, each.dim()) for each in others if isinstance(each, Tensor)]
    with untraced():
        model = torch.tensor(number.sample, device="meta") if not models else None
        for dtype, rank in models:
            other = torch.empty([1] * min(rank, 1), dtype=dtype, device="meta")
            model = other if model is None else model + other
        assert model is not None
        return torch.result_type(model, number.sample)


def _pointwise(tracer: Tracer, function: Any, stem: str, args: Any, kwargs: dict[str, Any]) -> Any:
    operands = [*args, *kwargs.values()]
    others = [each for each in operands if isinstance(each, Tensor) and each.dtype != torch.bool]
    numbers = [each for each in operands if is_deferred(each)]
    if not numbers or not all(_is_number(each) and _dtype_for(each, others) in _EXACT for each in numbers):
        return NotImplemented

    def convert(given: Any) -> Any:
        return tracer.reader.tensor(given).to(_dtype_for(given, others)) if is_deferred(given) else given

    args, kwargs = [convert(each) for each in args], {key: convert(each) for key, each in kwargs.items()}
    for key, place in _FACTORS.items():
        if isinstance(kwargs.get(key), Tensor) and stem in ("add", "sub", "addcmul", "addcdiv"):
            if len(args) <= place:
                return NotImplemented
            args[place] = args[place] * kwargs.pop(key)
    if stem in ("clamp", "clip"):  # its bounds must be of one kind
        bound = next(each for each in (*args[1:], *kwargs.values()) if isinstance(each, Tensor))

        def as_tensor(given: Any) -> Any:
            is_number = type(given) in (int, float)
            return torch.tensor(given, dtype=torch.result_type(bound, given)) if is_number else given

        args, kwargs = [*map(as_tensor, args)], {key: as_tensor(each) for key, each in kwargs.items()}
    return function(*args, **kwargs)


def _filled(tracer: Tracer, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A factory's result, whose elements are the last of its positional arguments."""
    contents = parts_of(args[-1]) if args else []
    if not all(_is_number(each) or type(each) in (bool, int, float) for each in contents) or has_deferred(
        kwargs
    ):
        return NotImplemented
    made = function(*_for_op(args[:-1]), with_samples(args[-1]), **kwargs)
    numbers = torch.stack([tracer.reader.tensor(each) for each in contents])
    with torch.no_grad():
        return made.copy_(numbers.view(made.shape if len(contents) > 1 else ()))


def _key(tracer: Tracer, key: Any) -> Any:
    """An int of Python's own that varies, as in `betas[t]`, becomes an index tensor."""

    def convert(part: Any) -> Any:
        is_varying = is_deferred(part) and type(part.sample) is int and not part.reads_tensor
        return tracer.reader.tensor(part).long() if is_varying else _for_op(part)

    return tuple(map(convert, key)) if type(key) is tuple else convert(key)


def _assigned(tracer: Tracer, target: Tensor, key: Any, value: Any) -> None:
    is_exact = _is_number(value) and (target.is_floating_point() or target.dtype == torch.int64)
    target[_key(tracer, key)] = tracer.reader.tensor(value).to(target.dtype) if is_exact else settled(value)


def needs_help(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Ops take named sizes as they are."""
    return has_deferred((args, kwargs), but_for_sizes=name not in _SYMBOLIC and not name.endswith("tensor"))


def call(tracer: Tracer, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Makes the call again, with nothing deferred among its arguments."""
    made: Any = NotImplemented
    is_own_python = isinstance(function, types.FunctionType) and not name.startswith("__")
    if name in _SYMBOLIC:
        return tracer.reader.defer(_SYMBOLIC[name], *args)
    if _stem(name) in _POINTWISE and not is_own_python:
        made = _pointwise(tracer, function, _stem(name), args, kwargs)
    elif name in _FACTORIES and has_deferred(args[-1:]) and "fill_value" not in kwargs:
        made = _filled(tracer, function, args, kwargs)
    elif name == "__setitem__":
        return _assigned(tracer, *args)
    elif name == "__getitem__":
        made = args[0][_key(tracer, args[1])]
    plain = settled if name.endswith("tensor") else _for_op
    return function(*plain(args), **plain(kwargs)) if made is NotImplemented else made
