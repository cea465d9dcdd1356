"""A number, a text or a NumPy array that will be known only when the compiled code has run.

Computing with one gives another, which notes the Python function and its arguments. So one that is stored or
returned is worked out after each call by Python itself. Any other use *settles* it: reader.py finds its value
in this call, and the trace then holds only while it has that value.

It is no subclass of the type that it stands for, so C code cannot read a made-up value from it.
"""

import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from fulgurite._native import MISSING
from fulgurite._proxy import Proxy
from fulgurite._watch import objects
from fulgurite._watch.objects import words
from fulgurite._watch.surroundings import Reading


class Settler(Protocol):
    def defer(self, function: Callable[..., Any], *args: Any, sample: Any = MISSING) -> Any: ...
    def settle(self, deferred: "Deferred") -> Any: ...
    def give_up(self, action: str, may_pass: bool = False) -> BaseException: ...


@dataclass(eq=False, frozen=True)
class Variable:
    """A number of Python's own that differs from call to call."""

    reading: Reading


class _UnfinishedShape(tuple[Any, ...]):
    """A torch.Size, while its items are something other than sizes."""


def mapped(given: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of Python's plain containers, with `convert` applied to what is in them."""
    cls = type(given)
    if cls is list or cls is tuple:
        return cls([mapped(item, convert) for item in given])
    if cls is dict:
        return {key: mapped(item, convert) for key, item in given.items()}
    if cls is slice:
        return slice(*mapped((given.start, given.stop, given.step), convert))
    if cls is _UnfinishedShape or (cls is torch.Size and any(map(is_size, given))):
        items = list(map(convert, given))
        return torch.Size(items) if all(isinstance(each, int) for each in items) else _UnfinishedShape(items)
    return convert(given)


def same(value: Any) -> Any:
    return value


def parts_of(given: Any) -> list[Any]:
    found: list[Any] = []
    mapped(given, found.append)
    return found


def is_deferred(given: Any) -> bool:
    return issubclass(type(given), Deferred)


def is_size(given: Any) -> bool:
    return issubclass(type(given), Deferred) and given.is_size


def has_deferred(given: Any, but_for_sizes: bool = False) -> bool:
    return any(is_deferred(each) and not (but_for_sizes and each.is_size) for each in parts_of(given))


def settled(given: Any, but_for_sizes: bool = False) -> Any:
    """A list or a dict stays the same object, with the values put in it, since C code may be about to change
    it."""
    if not has_deferred(given, but_for_sizes):
        return given
    if is_deferred(given):
        return given.reader.settle(given)
    if type(given) is slice:
        return slice(*settled((given.start, given.stop, given.step), but_for_sizes))
    if type(given) in (tuple, torch.Size):
        return type(given)([settled(item, but_for_sizes) for item in given])
    for key in list(given) if type(given) is dict else range(len(given)):
        given[key] = settled(given[key], but_for_sizes)
    return given


def with_samples(given: Any) -> Any:
    return mapped(given, lambda each: each.sample if is_deferred(each) else each)


def is_numpy(given: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy) and issubclass(type(given), (numpy.ndarray, numpy.generic))  # type: ignore[union-attr]


def sample_of(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Some value of the type that the call gives, or MISSING if that cannot be told."""
    try:
        with warnings.catch_warnings(action="ignore"):
            made = function(*with_samples(args))
    except Exception:
        return MISSING
    if is_numpy(made):
        return made * 0 + 1 if made.dtype.kind in "iuf" else made
    return SAMPLES.get(type(made), MISSING)


# These are within the domain of most functions.
SAMPLES: dict[type, Any] = {bool: True, int: 1, float: 0.5, complex: 0.5j, str: "1"}


class Deferred:
    is_size = False  # see _sizes/named.py

    def __init__(self, reader: Settler, sample: Any, function: Callable[..., Any], args: Any) -> None:
        """`args` hold plain values, other deferred ones, variables, and proxies that nothing writes."""
        self.reader, self.sample, self.function, self.args = reader, sample, function, args
        self.value: Any = MISSING  # until it is settled
        self.reads_tensor: bool = any(
            each.reads_tensor if is_deferred(each) else issubclass(type(each), Proxy)
            for each in parts_of(args)
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.sample)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.sample, name):
            raise AttributeError(f"'{type(self.sample).__name__}' object has no attribute '{name}'")
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self.sample, name)
        if name in REDUCTIONS or name in _RESHAPINGS:
            return lambda *args, **kwargs: self.reader.defer(
                operator.methodcaller(name, *settled(args), **settled(kwargs)), self
            )
        return getattr(settled(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return sys.modules["numpy"].array(settled(self), dtype)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return self.reader.defer(function, *args)
        return getattr(function, method)(*settled(args), **settled(kwargs))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """With this, PyTorch hands a call to the tracer's mode wherever the number is in it."""
        return function(*settled(args), **settled(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((settled(self),), 0)


class DeferredInteger(Deferred):
    def __index__(self) -> int:
        return operator.index(settled(self))


class DeferredText(Deferred):
    def __len__(self) -> int:
        return len(settled(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(settled(self))

    def __contains__(self, part: Any) -> bool:
        return settled(part) in settled(self)

    def __getitem__(self, key: Any) -> Any:
        return settled(self)[settled(key)]


class DeferredArray(DeferredText):
    def __len__(self) -> int:
        return len(self.sample)

    def __getitem__(self, key: Any) -> Any:
        key = settled(key)  # so the result's shape is that of the sample's part
        return self.reader.defer(operator.getitem, self, key)

    def _write(self, *args: Any) -> Any:
        raise self.reader.give_up("writes to a NumPy array that it has made from a tensor")

    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _write
    __ipow__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = __imatmul__ = _write


def class_for(sample: Any) -> type[Deferred]:
    if objects.is_array(sample):
        return DeferredArray
    return (
        DeferredText if type(sample) is str else DeferredInteger if hasattr(sample, "__index__") else Deferred
    )


# NumPy's functions and methods whose result has a type and a shape that no element decides.
REDUCTIONS = words("mean sum prod var std min max median argmin argmax any all item")
_RESHAPINGS = words("astype copy flatten ravel reshape squeeze")


def _deferring(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Deferred, *others: Any) -> Any:
        if any(hasattr(type(each), "__torch_dispatch__") for each in others):  # a tensor, which has the say
            return NotImplemented
        return self.reader.defer(function, *((*others, self) if is_reflected else (self, *others)))

    return method


def _settling(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(settled(self), *others)


for _name in words("add sub mul truediv floordiv mod pow and or xor lshift rshift matmul divmod"):
    _function = divmod if _name == "divmod" else getattr(operator, f"__{_name}__")
    setattr(Deferred, f"__{_name}__", _deferring(_function))
    setattr(Deferred, f"__r{_name}__", _deferring(_function, is_reflected=True))
for _name in words("lt le gt ge eq ne neg pos abs invert"):
    setattr(Deferred, f"__{_name}__", _deferring(getattr(operator, _name)))
for _function in (round, math.floor, math.ceil, math.trunc):
    setattr(Deferred, f"__{_function.__name__}__", _deferring(_function))

# Python insists that these give its own types.
for _function in (int, float, complex, str, repr, format, hash):
    setattr(Deferred, f"__{_function.__name__}__", _settling(_function))
Deferred.__bool__ = lambda self: settled(self.reader.defer(bool, self))  # type: ignore[attr-defined]


def lineage(deferred: Deferred, is_known: Callable[[Deferred], bool]) -> Iterator[Deferred]:
    """Those that it is made from, each after its own parts, and then itself. A long sum is too deep for
    recursion. It passes over one that `is_known` by the time that its turn comes."""
    pending = [(deferred, False)]
    while pending:
        each, is_ready = pending.pop()
        if is_known(each):
            continue
        if is_ready or each.value is not MISSING:
            yield each
        else:
            pending += [(each, True), *[(part, False) for part in parts_of(each.args) if is_deferred(part)]]


class _Slot(NamedTuple):
    place: int


class Formula:
    """How to work out a deferred value from its `leaves`, the proxies, variables and named sizes that it is
    made of. It refers to none of them, so it may outlive the trace."""

    def __init__(self, deferred: Deferred, leaves: list[Any]) -> None:
        """Fills `leaves`."""
        self._steps: list[tuple[Callable[..., Any], Any]] = []
        slots: dict[int, _Slot] = {}  # steps count from the start of a call's values, and leaves from the end

        def convert(part: Any) -> Any:
            if id(part) not in slots and (issubclass(type(part), Proxy | Variable) or is_size(part)):
                leaves.append(part)
                slots[id(part)] = _Slot(-len(leaves))
            return slots.get(id(part), part)

        for each in lineage(deferred, lambda each: id(each) in slots):
            if each.value is not MISSING or each.is_size:
                self._steps.append((same, (convert(each) if each.value is MISSING else each.value,)))
            else:
                self._steps.append((each.function, mapped(each.args, convert)))
            slots[id(each)] = _Slot(len(self._steps) - 1)

    def __call__(self, *leaves: Any) -> Any:
        values = [*[None] * len(self._steps), *reversed(leaves)]

        def fill(part: Any) -> Any:
            return values[part.place] if type(part) is _Slot else part

        for place, (function, args) in enumerate(self._steps):
            values[place] = function(*mapped(args, fill))
        return values[len(self._steps) - 1]
