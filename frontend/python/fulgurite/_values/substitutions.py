"""Keeps a value deferred where Python gives its class no say: in `float(x)`, `math.sqrt(x)`, an f-string or a
`print`. The observer asks before each such instruction, and puts the answer in its operand's place. Other
C code is handed the value settled."""

import collections
import functools
import io
import json
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._proxy import PlainProxy
from fulgurite._tracer import Tracer
from fulgurite._values.deferred import (
    REDUCTIONS,
    has_deferred,
    is_deferred,
    is_size,
    mapped,
    parts_of,
    same,
    settled,
)
from fulgurite._watch import objects
from fulgurite._watch.calls import converts_array

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter, PlainProxy)
_PURE = (float, int, round, min, max)
_TEXTUAL = (str, repr, format, str.format, json.dumps)

# These reach a value only through its own methods, or only keep it.
_POLITE = (sum, abs, pow, divmod, sorted, any, all, map, filter, functools.reduce, bool, isinstance)
_KEEPERS = (*objects.CONTAINERS, tuple, types.SimpleNamespace, collections.abc.Iterator)


def _unbound(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """A built-in method as its class has it, and its object; or else the function itself."""
    owner = function.__self__ if type(function) is types.BuiltinMethodType else None
    if isinstance(owner, str | io.TextIOBase):
        return getattr(type(owner), function.__name__), (owner,)
    return function, ()


def _spread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _formatted(conversion: Callable[[Any], Any], value: Any, specification: str) -> str:
    return format(conversion(value), specification)


def _length(given: Any) -> Any:
    length = type(given).__len__(given)
    return length if is_size(length) else len(range(length))


class _Blank:
    def __format__(self, specification: str) -> str:
        return ""


class _Template:
    """The left operand of `%`."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __mod__(self, values: Any) -> Any:
        return self.make(values)


class Substitutions:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.reader = tracer, tracer.reader

    def _is_readable(self, given: Any) -> bool:
        return type(given) in _PLAIN_TENSORS and not self.reader.is_in_body

    def _shows_a_value(self, given: Any) -> bool:
        """And nothing that could change before the call ends."""
        parts = parts_of(given)
        others = [each for each in parts if not is_deferred(each) and not self._is_readable(each)]
        is_plain = all(objects.is_value(type(each)) for each in others)
        return len(others) < len(parts) and is_plain and not self.tracer.options.strict

    def _text(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self._shows_a_value(args):
            return function(*settled(args))
        with self.tracer.as_user(False):
            args = mapped(args, lambda x: self.reader.snapshot(x) if self._is_readable(x) else x)
        return self.reader.defer(function, *args, sample="1")

    def _joined(self, separator: Any, parts: Any) -> Any:
        return self._text(str.join, separator, list(parts))

    def _for_text(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        method, bound = _unbound(function)
        if function is print:
            return self.tracer.output.print
        if (
            getattr(method, "__name__", "") == "write"
            and len(operands := [*bound, *args]) == 2
            and not kwargs
        ):
            is_stream = isinstance(operands[0], io.TextIOBase) and type(method) is types.MethodDescriptorType
            return functools.partial(self.tracer.output.write, *bound) if is_stream else None
        if method is str.join and not kwargs:  # the parts may be yet to come, from a generator
            return functools.partial(self._joined, *bound) if self.reader.has_stand_ins else None
        if not any(method is each for each in _TEXTUAL) or not self._shows_a_value((bound, args, kwargs)):
            return None
        return lambda *args, **kwargs: self._text(functools.partial(_spread, method), (*bound, *args), kwargs)

    # Each of these gives what is to take an operand's place, or None.

    def for_format(self, value: Any, specification: Any, conversion: Any) -> tuple[Any, Any] | None:
        """And what is to take the result's."""
        if not self._shows_a_value(value):
            return None
        return _Blank(), self._text(functools.partial(_formatted, conversion), value, specification)

    def for_joining(self, parts: list[Any]) -> Any:
        return self._text(str.join, "", parts) if self.reader.has_stand_ins and has_deferred(parts) else None

    def for_template(self, template: str, values: Any) -> Any:
        is_deferrable = self._shows_a_value(values)
        return _Template(functools.partial(self._text, operator.mod, template)) if is_deferrable else None

    def for_callee(self, function: Any, args: list[Any], kwargs: dict[str, Any], is_in_c: bool) -> Any:
        may_read = not self.tracer.options.strict
        if (function is float or function is int) and len(args) == 1 and type(args[0]) in _PLAIN_TENSORS:
            is_read = may_read and args[0].numel() == 1
            return (lambda tensor: self.reader.defer(function, tensor.item())) if is_read else None
        if may_read and (callee := self._for_text(function, args, kwargs)):
            return callee
        if converts_array(function, args):
            dtype = torch.get_default_dtype() if function is Tensor else function.dtype
            return functools.partial(torch.as_tensor, dtype=dtype)
        if function is len and len(args) == 1 and objects.is_python_method(type(args[0]), "__len__"):
            return _length
        if not self.reader.has_stand_ins:
            return None
        if function is torch.Size.numel:
            return math.prod
        if type(function) is types.BuiltinMethodType and function.__qualname__ == "Size.numel":
            return functools.partial(math.prod, function.__self__)  # type: ignore[arg-type]
        if function is operator.index and len(args) == 1 and is_size(args[0]):
            return same
        if function is type and len(args) == 1 and is_deferred(args[0]):
            return operator.attrgetter("__class__")
        if not is_in_c or self._needs_no_help(function, args) or not has_deferred((args, kwargs)):
            return None
        if (
            self._is_pure(function)
            and not has_deferred(kwargs)
            and "key" not in kwargs
            and "out" not in kwargs
        ):
            return functools.partial(self._pure, function)
        return lambda *args, **kwargs: function(*settled(args), **settled(kwargs))

    def _pure(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function in (min, max) and len({each.__class__ for each in parts_of(args)}) > 1:
            return function(*args, **kwargs)  # by comparisons, so only which of them it is gets settled
        return self.reader.defer(functools.partial(function, **kwargs) if kwargs else function, *args)

    @staticmethod
    def _needs_no_help(function: Any, args: list[Any]) -> bool:
        owner = getattr(function, "__objclass__", None) or type(getattr(function, "__self__", None))
        module = str(getattr(function, "__module__", None) or owner.__module__)
        return (
            any(function is each for each in _POLITE)
            or issubclass(function if isinstance(function, type) else owner, _KEEPERS)
            or module.startswith(("torch", "_operator"))
            or issubclass(owner, Tensor)
        )

    @staticmethod
    def _is_pure(function: Any) -> bool:
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
        return (
            any(function is each for each in _PURE)
            or getattr(function, "__self__", None) is math
            or type(function).__name__ == "ufunc"
            or (module == "numpy" and name in REDUCTIONS)
        )
