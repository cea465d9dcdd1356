"""The trace in progress: proxies, their inputs, and the one way to apply an op of the table.

The user's function gets its real arguments. A real tensor becomes an input of the trace when an op first
meets it, wherever it came from, and ops give proxies. _dispatch.py is what brings PyTorch's calls here.
"""

import contextlib
import numbers
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._native import TraceError
from fulgurite._options import Options
from fulgurite._private import untraced
from fulgurite._proxy import (
    Location,
    Mismatch,
    PlainProxy,
    Proxy,
    Scope,
    Unsupported,
    describe,
    locate,
    outside,
)
from fulgurite._sizes.named import Sizes, code_of
from fulgurite._sizes.naming import Naming
from fulgurite._values.deferred import is_size
from fulgurite._watch.surroundings import Surroundings

if TYPE_CHECKING:
    from fulgurite._arrays import Arrays
    from fulgurite._autograd.graph import Graph
    from fulgurite._data import Data
    from fulgurite._foreign.callees import Callee
    from fulgurite._random import Randomness
    from fulgurite._transforms import Transforms
    from fulgurite._values.output import Output
    from fulgurite._values.reader import Reader
    from fulgurite._watch.observer import Observer

__all__ = ["Mismatch", "Unsupported"]

# In the order of fg_dtype.
DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.int16, torch.complex64, torch.complex128),
)
_CPU = torch.device("cpu")


class Retrace(BaseException):
    """Ends a trace that has taken a shortcut which turns out not to hold."""


class Unsettled(BaseException):
    """Ends the trace of a call that is better left to PyTorch."""

    def __init__(self, reason: str, may_pass: bool = False) -> None:
        """It `may_pass` if a later call may well be different."""
        super().__init__(reason)
        self.may_pass = may_pass


@dataclass
class Lessons:
    """The shortcuts that earlier attempts at a trace have ruled out."""

    stepwise_backwards: set[object] = field(default_factory=set)  # which cannot be compiled ahead
    hooked_births: set[tuple[Location, str]] = field(default_factory=set)  # of tensors that are hooked late
    steps_schedulers_inside: bool = False
    repeats_output: bool = False
    first_hook_number: int | None = None  # for a trace that is to be compared with an earlier one

    # Python's own numbers, by their labels: those that differ from call to call, and so are to be deferred;
    # and those that a trace has turned out to need more of. An int of both kinds may still be a named size.
    varying_numbers: set[str] = field(default_factory=set)
    fixed_numbers: set[str] = field(default_factory=set)

    naming: Naming = field(default_factory=Naming)


class Input(NamedTuple):
    given: Any  # a tensor; or a number, which is at `path` from `owner`, or else which `owner` stands for
    label: str
    owner: object = None
    path: tuple[object, ...] = ()


class State(NamedTuple):
    requires_grad: bool
    is_leaf: bool
    strides: list[int]
    memory: int  # the same for tensors that share theirs
    writes: int  # to that memory so far
    is_view: bool


@dataclass
class NestedTrace:
    handle: int


class _Thread(threading.local):
    tracer: "Tracer | None" = None


thread = _Thread()


def current() -> "Tracer":
    assert thread.tracer
    return thread.tracer


def can_cross(tensor: Tensor) -> bool:
    """Whether the compiler can take a real tensor."""
    with untraced():
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        return (
            tensor.dtype in DTYPES
            and tensor.is_cpu
            and is_dense
            and not _private.has_own_dispatch(type(tensor))
        )


def without_sign_flags(tensor: Tensor) -> Tensor:
    """PyTorch may negate or conjugate a tensor by a flag, and leave its memory as it was."""
    return tensor.resolve_conj().resolve_neg()


class Tracer:
    # These need the tracer, so _capture.py adds them.
    observer: "Observer"
    graph: "Graph"
    data: "Data"
    arrays: "Arrays"
    randomness: "Randomness"
    reader: "Reader"
    output: "Output"
    transforms: "Transforms"

    def __init__(
        self, recorder: native.Recorder, surroundings: Surroundings, lessons: Lessons, options: Options
    ) -> None:
        self.recorder, self.surroundings, self.lessons, self.options = (
            recorder,
            surroundings,
            lessons,
            options,
        )
        self.may_diverge = False  # the code may find, as it runs, that it does not fit a call
        self.takes_tangents = False
        self.callees: list[Callee] = []
        self.foreign_ops: dict[str, str] = {}  # with the line of each one's first use
        self.refusals: list[str] = []  # those that an examination has gone past
        self.scope, self.sizes = Scope(), Sizes(self)
        self.proxy_count = 0
        self.inputs: list[Input] = []
        self.real: dict[int, tuple[Proxy, Tensor]] = {}  # by the id of an input's proxy
        self._versions: dict[int, int | None] = {}  # likewise
        self.stand_ins: dict[int, tuple[Tensor, Proxy]] = {}  # by the id of what they stand in for
        self.negated: list[Proxy] = []  # inputs that are copies, since the tensor's sign was only a flag
        self.location: Location | None = None  # if the stack does not say where the user's code is
        self.grad_enabled = torch.is_grad_enabled()  # as Python last set it; PyTorch's C++ may hide that
        self.depth = 0  # of the calls in progress that the dispatcher is lowering
        self.log: list[Any] | None = None  # if set, it gets each op and the values that it made
        self._made: list[weakref.ref[Proxy]] = []  # meanwhile, the proxies
        self.later: list[tuple[Callable[..., object], tuple[Any, ...]]] = []  # calls to make after each call
        self.ending: BaseException | None = None  # a refusal or a Retrace, even if the user has caught it

    def where(self) -> Location:
        return self.location or locate()

    # Giving up.

    def end_with(self, ending: BaseException) -> Any:
        self.ending = self.ending or ending
        return ending

    def refusal(self, reason: str) -> TraceError:
        """To be raised. The call fails with it whatever the user's code does next."""
        error: TraceError = self.end_with(TraceError(f"{describe(self.where())}: {reason}"))
        return error

    def retrace(self) -> NoReturn:
        """Starts again, once the caller has added to the lessons."""
        raise self.end_with(Retrace())

    @contextlib.contextmanager
    def as_user(self, is_user: bool = True) -> Iterator[None]:
        """For the user's code that we call, such as a hook; or, if False, for ours that the user has
        called."""
        depth, self.depth = self.depth, 0 if is_user else self.depth + 1
        try:
            subclasses = _private.EnableFunctions if is_user else _private.DisableSubclassFunctions
            with self.observer.pausing(not is_user), subclasses():
                yield
        finally:
            self.depth = depth

    @contextlib.contextmanager
    def lowering(self, name: str) -> Iterator[None]:
        """Turns what cannot be compiled into a refusal of the call of that name."""
        try:
            yield
        except Unsupported as reason:
            raise self.refusal(f"{name}: {reason}") from None

    @contextlib.contextmanager
    def checkpointing(self) -> Iterator[None]:
        """Marks the ops inside it, so that a backward computes them again and does not have them kept."""
        outer = self.recorder.enter_checkpoint()
        try:
            yield
        finally:
            self.recorder.leave_checkpoint(outer)

    # Values.

    @staticmethod
    def dtype_number(dtype: torch.dtype) -> int:
        return DTYPES.index(dtype)

    def proxy(self, described: tuple[int, int, list[int]], cls: type[Proxy] = PlainProxy) -> Proxy:
        handle, dtype, sizes = described
        made: Proxy = _private.empty_wrapper(cls, self.sizes.all_of(sizes), DTYPES[dtype], _CPU)
        made.trace_handle, made.trace_scope, made.trace_sizes = handle, self.scope, sizes
        made.trace_birth = made.trace_value = None
        made.trace_number, self.proxy_count = self.proxy_count, self.proxy_count + 1
        if self.log is not None:
            self._made.append(weakref.ref(made))
        return made

    @contextlib.contextmanager
    def logging(self) -> Iterator[tuple[list[Any], list["weakref.ref[Proxy]"]]]:
        outer, self.log, self._made = (self.log, self._made), [], []
        try:
            yield self.log, self._made
        finally:
            self.log, self._made = outer

    def identify(self, tensor: Tensor) -> Proxy:
        """The proxy that has a tensor's history and its `grad`."""
        if id(tensor) in self.stand_ins:
            return self.stand_ins[id(tensor)][1]
        if isinstance(tensor, Proxy) and tensor.trace_scope is self.scope:
            return tensor
        made = self.identify(outside(tensor)) if isinstance(tensor, Proxy) else self._add_input(tensor)
        self.stand_ins[id(tensor)] = tensor, made
        return made

    def lift(self, tensor: Tensor) -> Proxy:
        """The proxy that an op must read. It is the same one, unless the tensor's `data` has been
        replaced."""
        return self.data.readable(self.identify(tensor))

    def _add_input(self, tensor: Tensor) -> Proxy:
        place = self.surroundings.hold(tensor, "constant")
        label = self.surroundings.label(tensor)
        assert place
        with untraced():
            if torch.nn.parameter.is_lazy(tensor):
                raise Unsupported(f"`{label}` is of a lazy module; call the module once before compiling it")
            if _private.has_own_dispatch(type(tensor)):
                raise Unsupported(f"`{label}` is a {type(tensor).__name__}, which has a __torch_dispatch__")
            if not can_cross(tensor):
                names = ", ".join(str(dtype).removeprefix("torch.") for dtype in DTYPES)
                raise Unsupported(
                    f"`{label}` is a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}, but only "
                    f"dense CPU tensors of {names} can be compiled"
                )
            given, tangent = tensor, None
            if _private.is_in_dual_level():
                with torch.enable_grad():
                    tangent = self.surroundings.read(place, native.CALL_WITH, _tangent, f"{label}.tangent")
                    given = (
                        tensor
                        if tangent is None
                        else self.surroundings.read(place, native.CALL_WITH, _primal)
                    )
            if tensor.is_neg() or tensor.is_conj():
                with torch.enable_grad():
                    given = self.surroundings.read(place, native.CALL_WITH, without_sign_flags)
            made = self.add_input(Input(given, label))
            self._versions[id(made)] = _private.version_of(given)
        self.real[id(made)] = made, given
        if tangent is not None:
            if self.state(made).requires_grad and not self.options.strict:
                raise self.reader.give_up(
                    f"is given `{label}` with a tangent, and requiring grad too", may_pass=True
                )
            self.takes_tangents = True
            with torch.enable_grad():
                return self.transforms.make_dual(made, tangent)
        self.negated += [made] * (given is not tensor)
        return made

    def storage_offset(self, real: Tensor) -> Any:
        """Of a tensor of the caller's. The trace then depends on it."""
        place = self.surroundings.hold(real, "constant")
        assert place
        with untraced():
            return self.surroundings.read(place, native.CALL_WITH, Tensor.storage_offset)

    def add_input(self, added: Input) -> Proxy:
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in added.label)
        name = name if name[:1].isalpha() else f"_{name}"
        with untraced():
            may_name = isinstance(added.given, Tensor) and self.lessons.naming.declare(
                added.label, name, added.given
            )
        made = self.proxy(self.recorder.input(added.given, name, may_name))
        self.inputs.append(added)
        return made

    def check_inputs(self, has_handed_off: bool) -> None:
        """For the end of the trace."""
        for proxy, real in self.real.values():
            label = self.surroundings.label(real)
            if any(proxy is each for each in self.negated) and self.state(proxy).writes:
                raise Unsupported(f"`{label}` is written, but its sign is only a flag; clone it first")
            if has_handed_off and _private.version_of(real) != self._versions[id(proxy)]:
                raise Unsupported(f"`{label}` is read, and then written by code that is not traced")

    def real_of(self, proxy: Proxy) -> Tensor | None:
        return self.real[id(proxy)][1] if id(proxy) in self.real else None

    def literal(self, value: Tensor) -> Tensor:
        """A new tensor at each call, with these elements."""
        made: Tensor = self.apply("clone", value)
        self.scope.constants.note(value.clone, (), {}, made)
        return made

    def state(self, tensor: Tensor) -> State:
        owner = self.identify(tensor)
        state = State(*self.recorder.state(owner.trace_handle))
        if (elements := self.data.elements(owner)) is not owner:
            memory = State(*self.recorder.state(elements.trace_handle))
            state = memory._replace(requires_grad=state.requires_grad, is_leaf=state.is_leaf)
        return state._replace(strides=self.sizes.all_of(state.strides)) if self.sizes.are_used else state

    # Ops.

    def _encode(self, given: Any) -> Any:
        if given is None or type(given) in (bool, int, float, complex, str):
            return given
        if is_size(given):
            return code_of(given)
        if isinstance(given, Tensor):
            proxy = self.lift(given)
            if proxy.trace_birth and torch.is_grad_enabled():
                self.graph.note_use(proxy)
            return native.ARG_TENSOR, proxy.trace_handle
        if isinstance(given, Value):
            return native.ARG_TENSOR, given.proxy.trace_handle
        if isinstance(given, NestedTrace):
            return native.ARG_TRACE, given.handle
        if isinstance(given, list | tuple | range):
            if any(isinstance(x, Tensor) for x in given) and any(isinstance(x, int) for x in given):
                raise Mismatch("it cannot take a list of tensors and numbers")  # PyTorch reads them as sizes
            return [self._encode(item) for item in given]
        if isinstance(given, torch.dtype):
            if given not in DTYPES:
                raise Unsupported(f"the dtype {given} cannot be compiled")
            return native.ARG_DTYPE, DTYPES.index(given)
        if isinstance(given, numbers.Real):
            return int(given) if isinstance(given, numbers.Integral) else float(given)  # type: ignore[call-overload]
        if isinstance(given, numbers.Complex):
            return complex(given)
        raise Mismatch(f"it cannot take a {type(given).__name__}")

    def record(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Adds an op to the trace, with no regard to what `.data` has done."""
        encoded = [self._encode(given) for given in (*args, *kwargs.values())]
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        made = self.recorder.apply(
            name, encoded, list(kwargs), self.where(), torch.is_grad_enabled(), DTYPES.index(autocast)
        )
        if isinstance(made, str):
            raise Mismatch(made.partition(f": {name}: ")[2] or made)
        if self.log is not None:
            self.log.append(
                (name, encoded, list(kwargs), autocast, made if isinstance(made, list) else [made])
            )
        if not (self.may_diverge or self.options.strict):
            self.may_diverge = self.observer.may_catch()
        for spread in self.transforms.spreads:
            spread.note(
                name, encoded, made if isinstance(made, list) else [made], _writes_first(name, kwargs)
            )
        if _writes_first(name, kwargs):
            return args[0]
        return tuple([self.proxy(each) for each in made]) if isinstance(made, list) else self.proxy(made)

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if not self.data.is_in_use or not args or not isinstance(args[0], Tensor):
            return self.record(name, *args, **kwargs)
        if _writes_first(name, kwargs):
            with self.data.writing(args[0]):
                return self.record(name, *args, **kwargs)
        made = self.record(name, *args, **kwargs)
        self.data.note_views(args[0], made)
        return made


class Value(NamedTuple):
    """An operand that is this very proxy, whatever the tensor has come to stand for."""

    proxy: Proxy


def _primal(tensor: Tensor) -> Tensor:
    return torch.autograd.forward_ad.unpack_dual(tensor).primal


def _tangent(tensor: Tensor) -> Tensor | None:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent


def _writes_first(name: str, kwargs: dict[str, Any]) -> bool:
    return name.endswith("_") or bool(kwargs.get("inplace"))
