"""`jit`: a function with a cache of traces, each behind its guards."""

import collections
import contextlib
import functools
import inspect
import logging
import os
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import torch

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._capture import capture
from fulgurite._checking import keeping_hook_numbers, require_same
from fulgurite._entry import Entry
from fulgurite._options import Options
from fulgurite._session import turn_to_trace
from fulgurite._sizes.naming import NOTHING_DECLARED, Declared, Naming
from fulgurite._tracer import Lessons, Unsettled, current, thread
from fulgurite._values.settling import Divergence, Settling

_P = ParamSpec("_P")
_R = TypeVar("_R")
_M = TypeVar("_M", bound=torch.nn.Module)
_Names = Mapping[str, Mapping[int, str]]

_CACHE_LIMIT = 64
_RETRACES_BEFORE_DEFERRING = 2  # a number with only two values is likely a switch
_RETRACES_BEFORE_WARNING = 8
_log = logging.getLogger("fulgurite")


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def _warn_at_users_line(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__") == __name__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class Function(Generic[_P, _R]):
    """A callable that is traced and compiled for each new kind of call."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_entries",
        "_last",
        "_naming",
        "_numbers",
        "_options",
        "_retraces",
        "_settling",
        "_told",
    )
    __wrapped__: Callable[_P, _R]

    def __init__(
        self,
        function: Callable[_P, _R],
        *,
        closed: bool = False,
        check: bool = False,
        strict: bool = False,
        memory_budget: int | None = None,
        declared: Declared = NOTHING_DECLARED,
        names_sizes: bool = True,
    ) -> None:
        """A `closed` function depends on nothing but its arguments. The other options are as for `jit`."""
        functools.update_wrapper(self, function, updated=())
        if memory_budget is not None and memory_budget < 1:
            raise ValueError(f"a memory budget is a number of bytes above 0, not {memory_budget}")
        self._options = Options(
            check=check or _is_set("FULGURITE_CHECK_TRACES"),
            strict=strict or closed or _is_set("FULGURITE_STRICT"),
            memory_budget=memory_budget and int(memory_budget),
            declared=declared,
            closed=closed,
        )
        may_name = names_sizes and not self._options.check  # which compares traces for the call's own sizes
        self._naming = Naming(declared, native.NAME_WHAT_CHANGES if may_name else native.NAME_NOTHING)
        self._settling, self._told = Settling(), set[str]()
        self._numbers = set[str](), set[str]()  # the varying ones and the fixed ones, as in Lessons

        # The most recently used first. It is replaced whole, for the sake of other threads.
        self._entries: tuple[Entry, ...] = ()
        self._last: tuple[Entry | None, tuple[Any, ...], dict[str, Any]] | None = None
        self._retraces: collections.Counter[str] = collections.Counter()

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if thread.tracer:
            return self.__wrapped__(*args, **kwargs)
        entries = self._entries
        refusal: object = None
        for entry in entries:
            objects = entry.check(args, kwargs)
            if type(objects) is list:
                if self._options.check:
                    self._compare(entry, objects, args, kwargs)
                inputs = entry.gather(objects)
                buffers = entry.run(inputs, entry.without_grad)
                if type(buffers) is list:
                    if entry is not entries[0]:
                        self._put_first(entry)
                    if not self._options.closed:
                        self._last = entry, args, kwargs
                    return entry.finish(objects, inputs, buffers)
                refusal = buffers if type(buffers) is Divergence else refusal or buffers
            refusal = refusal or objects
        return self._trace_and_run(args, kwargs, refusal)

    def _put_first(self, entry: Entry) -> None:
        self._keep_only([entry, *[other for other in self._entries if other is not entry]])

    def _keep_only(self, entries: Sequence[Entry]) -> None:
        is_hopeless = self._settling.is_hopeless
        self._entries = tuple(each for each in entries if not (is_hopeless and each.may_diverge))[
            :_CACHE_LIMIT
        ]

    def _warn(self, topic: str, message: str) -> None:
        """Once for each topic."""
        if topic not in self._told:
            self._told.add(topic)
            _warn_at_users_line(message)

    def _run_in_pytorch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str, warns: bool = True
    ) -> Any:
        """An error of the function's own is raised by this too, and then needs no warning."""
        returned = self.__wrapped__(*args, **kwargs)
        name = getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__)
        _log.info("`%s` has run in PyTorch: %s", name, reason)
        if warns:
            self._warn("", f"`{name}` has run in PyTorch, and is not compiled for such calls: {reason}")
        return returned

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Entry, list[Any]]:
        varying, fixed = self._numbers
        lessons = Lessons(varying_numbers=set(varying), fixed_numbers=set(fixed), naming=self._naming)
        entry, objects = capture(self.__wrapped__, args, kwargs, self._options, recompute, lessons)
        self._numbers = lessons.varying_numbers, lessons.fixed_numbers
        if entry.may_diverge:
            entry.run = self._settling.watch(entry.run, entry.draws)
        return entry, objects

    def _trace_and_run(self, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: object) -> Any:
        tried, entry, settling = self._entries, None, self._settling
        if _private.is_under_functorch() and not self._options.strict:
            return self._run_in_pytorch(
                args, kwargs, "torch.func is around it. Compile the transformed function"
            )
        if type(refusal) is Divergence:
            settling.count_divergence(refusal, any(each.pins_a_float for each in tried))
            self._naming.have_counts_changed = True
        if settling.is_hopeless:
            self._keep_only(tried)
        if (
            not settling.may_trace and self._naming.has_named
        ):  # the values may have differed only with the sizes
            self._naming.give_up()
            self._settling = settling = Settling()
            self._entries = tried = ()
        if not settling.may_trace:
            return self._run_in_pytorch(args, kwargs, settling.reason)
        try:
            with turn_to_trace() as has_turn:
                if has_turn and self._entries is tried:
                    if refusal and tried:
                        self._explain(refusal)
                    entry, objects = self._capture(args, kwargs)
                    self._keep(entry)
        except Unsettled as ending:
            reason, may_pass = str(ending), ending.may_pass
        else:
            if entry:
                return self._run_new(entry, objects, args, kwargs)
            # Another thread is in the way, or has just traced what may be this kind of call.
            return (self if has_turn else self.__wrapped__)(*args, **kwargs)
        self._last = self._last or (None, args, kwargs)
        is_first = may_pass and settling.may_spare_a_trace  # it may be only a library's setting itself up
        returned = self._run_in_pytorch(args, kwargs, reason, warns=not is_first)
        settling.count_divergence(reason, is_costly=True) if may_pass else settling.stop_tracing(reason)
        return returned

    def _run_new(
        self, entry: Entry, objects: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._last = None if self._options.closed else (entry, args, kwargs)
        inputs = entry.gather(objects)
        buffers = entry.run(inputs, entry.without_grad)
        if type(buffers) is Divergence:  # the call is in error, or a value is too close to call
            self._entries = tuple(each for each in self._entries if each is not entry)
            returned = self._run_in_pytorch(args, kwargs, buffers)
            self._settling.count_divergence(buffers, entry.pins_a_float)
            return returned
        if isinstance(buffers, str):
            raise native.TraceError(f"a tensor changed while `{entry.name}` was traced: {buffers}")
        for op, line in entry.foreign_ops.items():
            self._warn(op, f"{line}: fulgurite cannot compile `{op}`, so it runs in PyTorch")
        return entry.finish(objects, inputs, buffers)

    def _keep(self, entry: Entry) -> None:
        if not entry.unrepeatable:
            self._put_first(entry)
            return
        _log.info("`%s` will be traced again: %s", entry.name, entry.unrepeatable)
        self._retraces[entry.unrepeatable] += 1
        if self._retraces[entry.unrepeatable] < 2:  # once may be only a library's setting itself up
            return
        if not self._options.strict:
            self._settling.stop_tracing(f"{entry.unrepeatable}, which no guard can cover")
        else:
            self._warn(
                entry.unrepeatable,
                f"{entry.unrepeatable}, which no guard can cover, so `{entry.name}` is traced at every call. "
                "Do that outside the function",
            )

    def _compare(
        self, entry: Entry, objects: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if entry.program.fits(entry.gather(objects)):
            with turn_to_trace() as has_turn, contextlib.suppress(Unsettled):
                if has_turn:
                    lessons = Lessons(
                        varying_numbers=set(entry.variables), first_hook_number=entry.first_hook_number
                    )
                    with keeping_hook_numbers():
                        fresh = capture(self.__wrapped__, args, kwargs, self._options, recompute, lessons)
                    require_same(entry, objects, *fresh)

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
        if self._retraces[label] == _RETRACES_BEFORE_DEFERRING:
            self._numbers[0].add(label)
        patience = _RETRACES_BEFORE_WARNING if latest.reads_values else _CACHE_LIMIT
        if self._retraces[label] == patience and not self._options.strict:
            self._settling.stop_tracing(f"`{label}` keeps changing")
        elif self._retraces[label] == _RETRACES_BEFORE_WARNING and not self._options.closed:
            self._warn(
                label,
                f"`{latest.name}` has been compiled again {_RETRACES_BEFORE_WARNING} times because "
                f"`{label}` changed. Hold a number that varies in a tensor, and keep other state outside",
            )

    def _again(self) -> Callable[..., Any]:
        """`jit`, with this function's options."""
        check, strict, memory_budget, declared, *_ = self._options
        return functools.partial(
            jit, check=check, strict=strict, memory_budget=memory_budget, **declared._asdict()
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        holder = inspect.getmodule(self.__wrapped__)
        name = getattr(self, "__qualname__", "")
        return name if getattr(holder, name, None) is self else (self._again(), (self.__wrapped__,))


@functools.partial(Function, closed=True, names_sizes=False)
def recompute(
    program: native.Program, request: Any, sizes: bytes | None, *tensors: torch.Tensor
) -> list[torch.Tensor | None]:
    """The backward of a call as a compiled function of its own, which is how it gets a backward in turn."""
    tracer = current()
    handles = [tracer.lift(each).trace_handle for each in tensors]
    gradients = tracer.recorder.backward_of(program, request, sizes, handles)
    for spread in tracer.transforms.spreads:
        spread.note(
            "backward", [(native.ARG_TENSOR, x) for x in handles], [*filter(None, gradients)], writes=False
        )
    return [gradient and tracer.proxy(gradient) for gradient in gradients]  # type: ignore[misc]


def _compiled_module(module: _M, compiled: Function[..., Any]) -> _M:
    """A second object on the module's own state, of a subclass that differs only in being called. The module
    may be given another class, as a parametrization does, so what the subclass lacks is asked of it."""
    cls = type(module)
    members = {
        "__call__": staticmethod(compiled),
        "__class__": property(lambda self: type(module)),
        "__getattr__": lambda self, name: getattr(module, name),
        "__setattr__": lambda self, name, value: setattr(module, name, value),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__reduce_ex__": lambda self, protocol: (compiled._again(), (module,)),
    }
    made: _M = object.__new__(type(cls.__name__, (cls,), members))
    object.__setattr__(made, "__dict__", vars(module))
    return made


class _Keywords(TypedDict, total=False):
    check: bool
    strict: bool
    memory_budget: int | None
    sizes: _Names | None
    at_most: Mapping[str, int] | None


@overload
def jit(function: _M, /, **keywords: Unpack[_Keywords]) -> _M: ...  # type: ignore[overload-overlap]
@overload
def jit(  # type: ignore[overload-cannot-match]
    function: Callable[_P, _R], /, **keywords: Unpack[_Keywords]
) -> Function[_P, _R]: ...
@overload
def jit(**keywords: Unpack[_Keywords]) -> Callable[[Callable[_P, _R]], Function[_P, _R]]: ...
def jit(
    function: Any = ...,
    /,
    *,
    check: bool = False,
    strict: bool = False,
    memory_budget: int | None = None,
    sizes: _Names | None = None,
    at_most: Mapping[str, int] | None = None,
) -> Any:
    """Compiles a function, a method or a module. It is traced at its first call, and again for each new kind.

    A module gives a module with the same parameters, buffers, attributes and `state_dict()`. Keywords alone
    give a decorator, as in `@jit(strict=True)`.

    With `check`, each call traces the function again, and raises a TraceError if the trace that it would have
    reused differs. That is slow, and is for testing a program.

    With `strict`, a call is compiled whole or raises a TraceError: Python may not read a tensor's values, and
    nothing is left to PyTorch.

    With a `memory_budget`, a call and its backward take at most that many bytes beyond the arguments, results
    and gradients. A TraceError gives the least that would do, if they cannot. See docs/memory.md.

    Sizes that change need no annotation. `sizes={"x": {0: "batch"}}` names a dim of an argument ahead, which
    spares a trace, and `at_most={"batch": 64}` bounds it, as `export` needs. See docs/sizes.md.
    """
    if function is ...:
        return functools.partial(
            jit, check=check, strict=strict, memory_budget=memory_budget, sizes=sizes, at_most=at_most
        )
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not a {type(function).__name__}")
    if function_behind(function):
        return function
    compiled = Function(
        function,
        check=check,
        strict=strict,
        memory_budget=memory_budget,
        declared=Declared.checked(sizes, at_most),
    )
    return _compiled_module(function, compiled) if isinstance(function, torch.nn.Module) else compiled


def function_behind(compiled: Any) -> Function[..., Any] | None:
    """Of a compiled function or module."""
    candidates = (compiled, getattr(type(compiled), "__call__", None))  # noqa: B004
    return next((each for each in candidates if isinstance(each, Function)), None)


def last_call(compiled: Any) -> tuple[Function[..., Any], Entry | None, tuple[Any, ...], dict[str, Any]]:
    function = function_behind(getattr(compiled, "__func__", compiled))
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
    if (entry := last_call(compiled)[1]) is None:
        raise ValueError("the function has only run in PyTorch; fulgurite.examine says why")
    program, stages = entry.program, []
    for name in native.STAGES[native.STAGES.index("differentiated") if backward else 0 :]:
        stages.append(Stage(program.inspect(name, backward)))
        stages[-1].name = name
    return stages
