"""`jit`: a function with a cache of traces, each behind its guards."""

import collections
import functools
import inspect
import logging
import os
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import torch

from fulgurite import _native as native
from fulgurite._capture import capture
from fulgurite._checking import require_same
from fulgurite._entry import Entry
from fulgurite._session import turn_to_trace
from fulgurite._tracer import current, thread

_P = ParamSpec("_P")
_R = TypeVar("_R")
_M = TypeVar("_M", bound=torch.nn.Module)

_CACHE_LIMIT = 64
_RETRACES_BEFORE_WARNING = 8
_log = logging.getLogger("fulgurite")


class Function(Generic[_P, _R]):
    """A callable that is traced and compiled for each new kind of call."""

    __slots__ = ("__dict__", "__weakref__", "_budget", "_checks", "_closed", "_entries", "_last", "_retraces")
    __wrapped__: Callable[_P, _R]

    def __init__(
        self,
        function: Callable[_P, _R],
        *,
        closed: bool = False,
        check: bool = False,
        memory_budget: int | None = None,
    ) -> None:
        """A `closed` function depends on nothing but its arguments. The other options are as for `jit`."""
        functools.update_wrapper(self, function, updated=())
        if memory_budget is not None and memory_budget < 1:
            raise ValueError(f"a memory budget is a number of bytes above 0, not {memory_budget}")
        self._closed, self._budget = closed, int(memory_budget or 0)
        self._checks = check or os.environ.get("FULGURITE_CHECK_TRACES", "") not in ("", "0")

        # The most recently used first. It is replaced whole, for the sake of other threads.
        self._entries: tuple[Entry, ...] = ()
        self._last: tuple[Entry, tuple[Any, ...], dict[str, Any]] | None = None
        self._retraces: collections.Counter[str] = collections.Counter()

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if thread.tracer:
            return self.__wrapped__(*args, **kwargs)
        entries = self._entries
        refusal: object = None
        for entry in entries:
            objects = entry.check(args, kwargs)
            if type(objects) is list:
                if self._checks:
                    self._compare(entry, objects, args, kwargs)
                inputs = entry.gather(objects)
                buffers = entry.run(inputs, entry.without_grad)
                if type(buffers) is list:
                    if entry is not entries[0]:
                        self._put_first(entry)
                    if not self._closed:
                        self._last = entry, args, kwargs
                    return entry.finish(objects, inputs, buffers)
                refusal = refusal or buffers
            refusal = refusal or objects
        return self._trace_and_run(args, kwargs, refusal)

    def _put_first(self, entry: Entry) -> None:
        self._entries = (entry, *[other for other in self._entries if other is not entry])[:_CACHE_LIMIT]

    def _trace_and_run(self, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: object) -> Any:
        tried, entry = self._entries, None
        with turn_to_trace() as has_turn:
            if has_turn and self._entries is tried:
                if refusal and tried:
                    self._explain(refusal)
                entry, objects = capture(
                    self.__wrapped__, args, kwargs, self._closed, recompute, memory_budget=self._budget
                )
                self._keep(entry)
        if entry is None:  # another thread is in the way, or has just traced what may be this kind of call
            return (self if has_turn else self.__wrapped__)(*args, **kwargs)
        self._last = None if self._closed else (entry, args, kwargs)
        inputs = entry.gather(objects)
        buffers = entry.run(inputs, entry.without_grad)
        if isinstance(buffers, str):
            raise native.TraceError(f"a tensor changed while `{entry.name}` was traced: {buffers}")
        return entry.finish(objects, inputs, buffers)

    def _keep(self, entry: Entry) -> None:
        if not entry.unrepeatable:
            self._put_first(entry)
            return
        _log.info("`%s` will be traced again: %s", entry.name, entry.unrepeatable)
        self._retraces[entry.unrepeatable] += 1
        if self._retraces[entry.unrepeatable] == 2:  # once may be only a library's setting itself up
            warnings.warn(
                f"{entry.unrepeatable}, which no guard can cover, so `{entry.name}` is traced at every call. "
                "Do that outside the function",
                stacklevel=4,
            )

    def _compare(
        self, entry: Entry, objects: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if entry.program.fits(entry.gather(objects)):
            with turn_to_trace() as has_turn:
                if has_turn:
                    require_same(
                        entry, objects, *capture(self.__wrapped__, args, kwargs, self._closed, recompute)
                    )

    def _explain(self, refusal: object) -> None:
        """Says why the latest trace does not fit: a guard's position, or what the compiler said of a
        tensor."""
        latest = self._entries[0]
        if not isinstance(refusal, int):
            _log.info("tracing `%s` again: %s", latest.name, refusal)
            return
        label = latest.labels[refusal]
        _log.info("tracing `%s` again: `%s` has changed", latest.name, label)
        self._retraces[label] += 1
        if self._retraces[label] == _RETRACES_BEFORE_WARNING and not self._closed:
            warnings.warn(
                f"`{latest.name}` has been compiled again {_RETRACES_BEFORE_WARNING} times because "
                f"`{label}` changed. Hold a number that varies in a tensor, and keep other state outside",
                stacklevel=4,
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        holder = inspect.getmodule(self.__wrapped__)
        name = getattr(self, "__qualname__", "")
        return (
            name
            if getattr(holder, name, None) is self
            else (functools.partial(jit, memory_budget=self._budget or None), (self.__wrapped__,))
        )


@functools.partial(Function, closed=True)
def recompute(program: native.Program, request: Any, *tensors: torch.Tensor) -> list[torch.Tensor | None]:
    """The backward of a call as a compiled function of its own, which is how it gets a backward in turn."""
    tracer = current()
    gradients = tracer.recorder.backward_of(
        program, request, [tracer.lift(each).trace_handle for each in tensors]
    )
    return [gradient and tracer.proxy(gradient) for gradient in gradients]  # type: ignore[misc]


def _compiled_module(module: _M, check: bool, memory_budget: int | None) -> _M:
    """A second object on the module's own state, of a subclass that differs only in being called. The module
    may be given another class, as a parametrization does, so what the subclass lacks is asked of it."""
    cls, compiled = type(module), Function(module, check=check, memory_budget=memory_budget)
    members = {
        "__call__": staticmethod(compiled),
        "__class__": property(lambda self: type(module)),
        "__getattr__": lambda self, name: getattr(module, name),
        "__setattr__": lambda self, name, value: setattr(module, name, value),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__reduce_ex__": lambda self, protocol: (
            functools.partial(jit, memory_budget=memory_budget),
            (module,),
        ),
    }
    made: _M = object.__new__(type(cls.__name__, (cls,), members))
    object.__setattr__(made, "__dict__", vars(module))
    return made


@overload
def jit(function: _M, /, *, check: bool = False, memory_budget: int | None = None) -> _M: ...  # type: ignore[overload-overlap]
@overload
def jit(  # type: ignore[overload-cannot-match]
    function: Callable[_P, _R], /, *, check: bool = False, memory_budget: int | None = None
) -> Function[_P, _R]: ...
def jit(function: Any, /, *, check: bool = False, memory_budget: int | None = None) -> Any:
    """Compiles a function, a method or a module. It is traced at its first call, and again for each new kind.

    A module gives a module with the same parameters, buffers, attributes and `state_dict()`.

    With `check`, each call traces the function again, and raises a TraceError if the trace that it would have
    reused differs. That is slow, and is for testing a program.

    With a `memory_budget`, a call and its backward take at most that many bytes beyond the arguments, results
    and gradients. A TraceError gives the least that would do, if they cannot. See docs/memory.md.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not a {type(function).__name__}")
    if isinstance(function, Function) or isinstance(type(function).__call__, Function):
        return function
    if isinstance(function, torch.nn.Module):
        return _compiled_module(function, check, memory_budget)
    return Function(function, check=check, memory_budget=memory_budget)


def last_call(compiled: Any) -> tuple[Function[..., Any], Entry, tuple[Any, ...], dict[str, Any]]:
    candidates = (compiled, getattr(compiled, "__func__", None), getattr(type(compiled), "__call__", None))  # noqa: B004
    function = next((each for each in candidates if isinstance(each, Function)), None)
    if function is None:
        raise TypeError(f"expected what fulgurite.jit returns, not a {type(compiled).__name__}")
    if function._last is None:
        raise ValueError("the function has not been traced yet; call it once first")
    return function, *function._last


class Stage(str):
    """The text of a trace, in the trace language."""

    name: str


def last_traces(compiled: Callable[..., Any], /, *, backward: bool = False) -> list[Stage]:
    """The stages of the trace that the latest call used, from "captured" to "fused".

    With `backward`, those of what a later `backward()` through that call runs.
    """
    program, stages = last_call(compiled)[1].program, []
    for name in native.STAGES[native.STAGES.index("differentiated") if backward else 0 :]:
        stages.append(Stage(program.inspect(name, backward)))
        stages[-1].name = name
    return stages
