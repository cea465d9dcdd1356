"""The trace in progress: proxies, their inputs, and the one way to apply an op of the table.

The user's function gets its real arguments. A real tensor becomes an input of the trace when an op first
meets it, wherever it came from, and ops give proxies. _dispatch.py is what brings PyTorch's calls here.
"""

import contextlib
import numbers
import sys
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fulgurite import _native as native
from fulgurite._bytecode import is_library
from fulgurite._constants import Constants, untraced
from fulgurite._native import TraceError
from fulgurite._surroundings import Surroundings

# In the order of fg_dtype.
DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)
_CPU = torch.device("cpu")
_RANDOM_OPS = {"rand", "randn", "randint", "rand_like", "randn_like", "bernoulli", "multinomial", "randperm"}
_RANDOM_OPS |= {"dropout", "uniform_", "normal_"}
_RANDOM_OPS |= {"normal", "randint_like", "exponential_", "bernoulli_", "geometric_", "random_"}

Location = tuple[str | None, int]


class Unsupported(Exception):
    """An op, or a form of it, that cannot be compiled. It reaches the user as a TraceError."""


class Mismatch(Unsupported):
    """Arguments that the table's op does not take."""


class Proxy(Tensor):
    """A value of a trace. It has a shape and a dtype; the compiler answers every other question."""

    handle: int
    scope: "Scope"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Proxy, Proxy.outside, (args, kwargs or {}))
        return func(*args, **kwargs)

    def outside(self) -> Tensor:
        """What a proxy stands for once its trace is over: a constant may have been cached, say."""
        if (value := self.scope.constants.value(self)) is not None:
            return value
        raise TraceError(
            f"{describe(locate())}: {self!r} has escaped from a function that fulgurite traced, and has no "
            "elements. Return it from that function instead"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"traced tensor(size={tuple(self.shape)}, dtype={self.dtype})"


@dataclass(eq=False)
class Scope:
    """The function's trace, or one nested in it."""

    outer: "Scope | None" = None
    constants: Constants = field(default_factory=Constants)
    stand_ins: dict[int, tuple[Tensor, Proxy]] = field(default_factory=dict)  # by the tensor's id


class Input(NamedTuple):
    given: Any  # a tensor; or a number, which is at `path` from `owner`
    label: str
    owner: object = None
    path: tuple[object, ...] = ()


class _Thread(threading.local):
    tracer: "Tracer | None" = None


thread = _Thread()


def current() -> "Tracer":
    assert thread.tracer
    return thread.tracer


def locate() -> Location:
    """The innermost line that is the user's."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else (None, 0)


def describe(location: Location) -> str:
    return f"{location[0] or '<unknown>'}:{location[1]}"


def can_cross(tensor: Tensor) -> bool:
    """Whether the compiler can take a real tensor."""
    return (
        tensor.dtype in DTYPES and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
    )


class Tracer:
    def __init__(self, recorder: native.Recorder, surroundings: Surroundings) -> None:
        self.recorder, self.surroundings = recorder, surroundings
        self.scope = Scope()
        self.inputs: list[Input] = []
        self.location: Location | None = None  # if the stack does not say where the user's code is
        self.grad_enabled = torch.is_grad_enabled()  # as Python last set it; PyTorch's C++ may hide that

        # The ops so far that wrote, and those whose results are no function of their operands' elements.
        self.writes = self.draws = 0
        self.flags_may_differ = False  # from those of the real tensors

        # What is left for after each call.
        self.grads: dict[int, tuple[Proxy, Tensor | None]] = {}  # by the proxy's id
        self.later: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

        self.leaves: dict[int, Proxy] = {}  # made inside, and which backward gives a grad
        self.real: dict[int, Tensor] = {}  # by the id of an input's proxy

    def where(self) -> Location:
        return self.location or locate()

    # Values.

    def proxy(self, described: tuple[int, int, list[int]]) -> Proxy:
        handle, dtype, sizes = described
        with torch._C.DisableTorchFunction():
            made = Tensor._make_wrapper_subclass(Proxy, sizes, dtype=DTYPES[dtype], device=_CPU)
        made.handle, made.scope = handle, self.scope
        return made

    def lift(self, tensor: Tensor) -> Proxy:
        """The value that a tensor has in the innermost trace."""
        scope = self.scope
        if id(tensor) in scope.stand_ins:
            return scope.stand_ins[id(tensor)][1]
        if isinstance(tensor, Proxy) and tensor.scope is scope:
            return tensor
        if scope.outer:
            with self.entering(scope.outer):
                outer = self.lift(tensor)
            made = (
                self.lift(outer)
                if outer is not tensor
                else self.proxy(self.recorder.placeholder(outer.handle))
            )
        elif isinstance(tensor, Proxy):
            made = self.lift(tensor.outside())
        else:
            made = self._add_input(tensor)
        scope.stand_ins[id(tensor)] = tensor, made
        return made

    def _add_input(self, tensor: Tensor) -> Proxy:
        label = self.surroundings.label(tensor)
        with untraced():
            if torch.nn.parameter.is_lazy(tensor):
                raise Unsupported(f"`{label}` is of a lazy module; call the module once before compiling it")
            if not can_cross(tensor):
                names = ", ".join(str(dtype).removeprefix("torch.") for dtype in DTYPES)
                raise Unsupported(
                    f"`{label}` is a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}, but only "
                    f"dense CPU tensors of {names} can be compiled"
                )
            made = self.add_input(Input(tensor, label))
        self.real[id(made)] = tensor
        return made

    def add_input(self, added: Input) -> Proxy:
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in added.label)
        made = self.proxy(self.recorder.input(added.given, name if name[:1].isalpha() else f"_{name}"))
        self.inputs.append(added)
        return made

    def literal(self, value: Tensor) -> Tensor:
        """A new tensor at each call, with these elements."""
        made: Tensor = self.apply("clone", value)
        self.scope.constants.note(value.clone, (), {}, made)
        return made

    @contextlib.contextmanager
    def entering(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def state(self, tensor: Tensor) -> tuple[bool, bool, list[int]]:
        """Its requires_grad, is_leaf and strides."""
        proxy = self.lift(tensor)
        if (real := self.real.get(id(proxy))) is None or self.flags_may_differ:
            return self.recorder.state(proxy.handle)
        with untraced():
            return real.requires_grad, real.is_leaf, list(real.stride())

    # Ops.

    def _encode(self, given: Any) -> Any:
        if given is None or type(given) in (bool, int, float, str):
            return given
        if isinstance(given, Tensor):
            return native.ARG_TENSOR, self.lift(given).handle
        if isinstance(given, NestedTrace):
            return native.ARG_TRACE, given.handle
        if isinstance(given, list | tuple | range):
            return [self._encode(item) for item in given]
        if isinstance(given, torch.dtype):
            if given not in DTYPES:
                raise Unsupported(f"the dtype {given} cannot be compiled")
            return native.ARG_DTYPE, DTYPES.index(given)
        if isinstance(given, numbers.Real):
            return int(given) if isinstance(given, numbers.Integral) else float(given)  # type: ignore[call-overload]
        raise Mismatch(f"it cannot take a {type(given).__name__}")

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        encoded = [self._encode(given) for given in (*args, *kwargs.values())]
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        grad_enabled = torch.is_grad_enabled()
        made = self.recorder.apply(
            name, encoded, list(kwargs), self.where(), grad_enabled, DTYPES.index(autocast)
        )
        if isinstance(made, str):
            raise Mismatch(made.partition(f": {name}: ")[2] or made)
        self.draws += name in _RANDOM_OPS or name == "requires_grad_"
        if name.endswith("_") or kwargs.get("inplace"):
            self.writes += 1
            is_input = id(self.lift(args[0])) in self.real
            self.flags_may_differ |= is_input if name == "requires_grad_" else grad_enabled
            return args[0]
        return tuple([self.proxy(each) for each in made]) if isinstance(made, list) else self.proxy(made)


@dataclass
class NestedTrace:
    handle: int
