"""The lowerings, by the name of PyTorch's function, method or ATen op. A property's setter ends in `=`.

A lowering that does not take the given arguments, or returns NotImplemented, is passed over.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from fulgurite._tracer import Unsupported, current

_F = TypeVar("_F", bound=Callable[..., Any])

LOWERINGS: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}


def lowers(names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for name in names.split():
            assert name not in LOWERINGS, name
            LOWERINGS[name] = function, inspect.signature(function)
        return function

    return register


def define(table: dict[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        lowers(names)(function)


def op(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Applies an op of the compiler's table."""
    return current().apply(name, *args, **kwargs)


def same_as(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: op(name, *args, **kwargs)


def refusing(reason: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Unsupported(reason)

    return refuse
