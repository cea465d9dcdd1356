"""Subclasses of Tensor inside a trace. Their `__torch_function__` is traced like the rest of the user's
code."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from fulgurite import _private
from fulgurite._proxy import PlainProxy, Proxy, proxy_class, users_class
from fulgurite._tracer import current


def _handler(argument: Any) -> Any:
    """Its `__torch_function__`. That of a proxy is bound to the user's own class, which it may compare
    with."""
    cls = users_class(argument) or type(argument)
    method = current().surroundings.inherited(cls, "__torch_function__")
    if cls is Tensor or method is _private.no_torch_function:
        return None
    return method.__get__(argument, cls)


def overrides(kinds: tuple[type, ...], args: Any, kwargs: dict[str, Any]) -> list[Callable[..., Any]]:
    """The handlers that PyTorch would try for a call, in its order."""
    if all(kind in (Tensor, PlainProxy) for kind in kinds):
        return []
    given = [
        item
        for each in (*args, *kwargs.values())
        for item in (each if type(each) in (list, tuple) else [each])
    ]
    firsts = [
        next(each for each in given if type(each) is kind)
        for kind in kinds
        if any(type(x) is kind for x in given)
    ]
    return [handler for handler in map(_handler, firsts) if handler]


def _of_class(cls: type, make: Callable[[], Tensor]) -> Tensor:
    tracer, cls = current(), users_class(cls) or cls
    if _private.has_own_dispatch(cls):
        raise tracer.refusal(f"{cls.__name__} has a __torch_dispatch__, and cannot be compiled")
    with tracer.as_user(False), tracer.lowering(cls.__name__):
        plain = tracer.identify(make())
        described = plain.trace_handle, tracer.dtype_number(plain.dtype), plain.trace_sizes
    made = tracer.proxy(described, PlainProxy if cls is Tensor else proxy_class(cls))
    tracer.stand_ins[id(made)] = made, plain
    return made


def as_subclass(original: object, tensor: Tensor, cls: type) -> Tensor:
    if isinstance(tensor, Proxy) and tensor.trace_scope is current().scope and tensor.trace_birth:
        return _of_class(cls, lambda: tensor)  # the result of an op, which nothing else has seen
    return _of_class(cls, lambda: current().apply("view", tensor, list(current().lift(tensor).shape)))


def make_subclass(
    original: object, cls: type, data: Tensor, require_grad: bool = False, **options: Any
) -> Tensor:
    def make() -> Tensor:
        made: Tensor = current().apply("detach", data)
        return made.requires_grad_() if require_grad or options.get("requires_grad") else made

    return _of_class(cls, make)
