"""The tensors that a traced function sees, and how tracing says no."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fulgurite import _private
from fulgurite._constants import Constants
from fulgurite._native import TraceError
from fulgurite._watch.objects import is_library

Location = tuple[str | None, int]


class Unsupported(Exception):
    """An op, or a form of it, that cannot be compiled. It reaches the user as a TraceError."""


class Mismatch(Unsupported):
    """Arguments that the table's op does not take."""


def users_frame() -> types.FrameType | None:
    """The innermost one."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def locate() -> Location:
    frame = users_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else (None, 0)


def describe(location: Location) -> str:
    return f"{location[0] or '<unknown>'}:{location[1]}"


class Scope:
    """What the proxies of one trace share, and may still need once it is over."""

    def __init__(self) -> None:
        self.constants = Constants()
        self.refuse: Callable[[str], TraceError] | None = None  # while the trace is in progress
        self.before_showing: Callable[[], None] = lambda: None  # a proxy as text, with no elements


class Proxy(Tensor):
    """A value of a trace. It has a shape and a dtype; the compiler answers every other question. Its
    `__dict__` is left to the user."""

    __slots__ = ("trace_birth", "trace_handle", "trace_number", "trace_scope", "trace_sizes", "trace_value")
    trace_handle: int
    trace_scope: Scope
    trace_sizes: list[int]  # as the compiler holds them
    trace_number: int  # in order of making
    trace_birth: tuple[Location, str] | None  # the line and the call that made it, until something reads it
    trace_value: Tensor | None  # its elements, if a cache has kept it

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = _private.tree_map_only(Proxy, outside, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        self.trace_scope.before_showing()
        return self.trace_text()

    def trace_text(self) -> str:
        sizes = tuple(getattr(size, "node", size) for size in self.shape)  # so that a named one is not fixed
        return f"traced tensor(size={sizes}, dtype={self.dtype})"


class PlainProxy(Proxy):
    __slots__ = ()
    __torch_function__ = _private.no_torch_function


@functools.cache
def proxy_class(cls: type) -> type[Proxy]:
    """For the tensors of a user's subclass, which keep its methods and its `__torch_function__`."""
    return type(cls.__name__, (cls, Proxy), {"__module__": cls.__module__, "_traced_class": cls})


def users_class(found: object) -> type | None:
    """The subclass that a proxy, or a class of proxies, stands for."""
    return vars(found if isinstance(found, type) else type(found)).get("_traced_class")


def outside(proxy: Proxy) -> Tensor:
    """What a proxy stands for beyond its trace: a constant may have been cached, say."""
    if proxy.trace_value is not None:
        return proxy.trace_value
    if (value := proxy.trace_scope.constants.value(proxy)) is not None:
        return value
    if refuse := proxy.trace_scope.refuse:
        raise refuse(
            "another thread uses a tensor that is being traced. Do that work on the function's own thread"
        )
    raise TraceError(
        f"{describe(locate())}: {proxy.trace_text()} has escaped from a function that fulgurite traced, "
        "and has no elements. Return it from that function instead"
    )
