"""What a call of a function that is written in C reads and writes, since it runs no instruction to observe.

The common ones are described exactly. Any other may look at all the items that it is handed. A method of a
known object whose state cannot be seen, a clock and a file cannot be guarded at all, so a trace that meets
one serves only the call that made it.
"""

import collections
import contextvars
import functools
import io
import operator
import re
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch

from fulgurite._native import CALL_WITH, REFERENT
from fulgurite._private import is_script_method, reads_sizes_unseen, script_state
from fulgurite._watch import objects
from fulgurite._watch.accesses import Accesses
from fulgurite._watch.objects import words
from fulgurite._watch.surroundings import Place, context_value

# What to do with the result, once the call has returned.
Sequel = Callable[[Any], None] | None

_CACHED = type(functools.cache(len))


# These only pass their arguments on or keep them, and those take items without looking into them.
_BLIND = words(
    "isinstance issubclass type callable super property staticmethod classmethod partial ref proxy slice"
)
_BLIND |= words("method object __build_class__ locals _getframe __new__ __init_subclass__ print")
_ITERATING = words(
    "list tuple set frozenset deque iter next zip enumerate reversed chain islice cycle repeat zip_longest"
)

_QUERIES = words("get keys values items copy index count")  # a container's methods that change nothing

_READING_ATTRIBUTES = words(
    "attrgetter methodcaller getattr hasattr vars dir format format_map __reduce_ex__ __reduce__"
)
_READING_ATTRIBUTES |= words("__getstate__ dumps dump")

_OUTSIDE = {
    "time": "reads the clock",
    "datetime": "reads the clock",
    "_io": "uses a file",
    "io": "uses a file",
    "posix": "asks the operating system",
    "_socket": "uses the network",
}
_HARMLESS = words(
    "sleep fspath getpid strftime strptime datetime StringIO BytesIO write flush isatty fileno writelines"
)
_HARMLESS_RECEIVERS = (
    re.Pattern,
    type(threading.Lock()),
    type(threading.RLock()),
    types.CodeType,
    types.FrameType,
)

# What pybind11 binds a plain function to, by its version.
_FUNCTION_RECORDS = ("PyCapsule", "pybind11_detail_function_record")

# PyTorch keeps its settings in C++, behind functions with such names that take no arguments.
_SETTING = re.compile(r"_?(get|is)_\w+")


# The dispatcher knows what these read of an array.
_TAKING_ARRAYS = (torch.as_tensor, torch.asarray, torch.tensor)
_TYPED_CONSTRUCTORS = (
    torch.Tensor,
    torch.FloatTensor,
    torch.DoubleTensor,
    torch.LongTensor,
    torch.BoolTensor,
)


def converts_array(function: Any, args: list[Any]) -> bool:
    """As in `torch.FloatTensor(array)`, which is then traced as `torch.as_tensor`."""
    is_array = len(args) == 1 and objects.is_array(args[0]) and getattr(args[0], "ndim", 0) > 0
    return is_array and any(function is each for each in _TYPED_CONSTRUCTORS)


class Host(Protocol):
    """The rest of the trace in progress."""

    def use_generator(self, method: str, args: list[Any]) -> Sequel:
        """A method of PyTorch's default generator is about to be called."""

    def note_cached(self, result: Any) -> None:
        """A functools.cache holds this."""

    def expect_array(self, array: Any) -> None:
        """torch.from_numpy is about to be given a known array."""

    def bypass_sizes(self) -> None:
        """Code is about to run that can read the sizes of real tensors unseen."""

    def hand_off(self, action: str) -> None:
        """Code that is not traced is about to get at tensors."""


def _unwrap(function: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    while True:
        cls = type(function)
        if cls is types.MethodType:
            function, args = function.__func__, [function.__self__, *args]
        elif cls is functools.partial:
            function, args, kwargs = function.func, [*function.args, *args], function.keywords | kwargs
        elif cls is staticmethod:
            function = function.__func__
        else:
            return function, args, kwargs


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


class Calls:
    def __init__(self, accesses: Accesses, host: Host) -> None:
        self.accesses, self.surroundings, self.verdicts = accesses, accesses.surroundings, accesses.verdicts
        self.host = host
        self.settings: dict[Any, None] = {}  # PyTorch's, that the user's code has asked for
        self.globals: dict[str, Any] = {}  # of the frame that is calling
        self.is_foreign = False  # the latest call was of C code that may look into what callbacks give it
        self.cached_depth = 0  # of the calls in progress that a functools.cache will not make again
        self.has_stored = False  # a call has changed a container, other than by putting a tensor in it

    def call(
        self, function: Any, args: list[Any], kwargs: dict[str, Any], is_on_literal: bool = False
    ) -> Sequel:
        function, args, kwargs = _unwrap(self.accesses.resolve(function), args, kwargs)
        cls, self.is_foreign = type(function), False
        if cls is types.FunctionType:
            return None
        if reads_sizes_unseen(function):
            self.host.bypass_sizes()
        if cls in (types.MethodDescriptorType, types.WrapperDescriptorType):
            return self._method(args[0], function.__name__, args[1:], kwargs, is_on_literal) if args else None
        receiver = function.__self__ if cls in (types.BuiltinMethodType, types.MethodWrapperType) else None
        if (
            receiver is not None
            and not isinstance(receiver, types.ModuleType)
            and not type(receiver).__name__.startswith(_FUNCTION_RECORDS)
        ):
            return self._method(receiver, function.__name__, args, kwargs, is_on_literal)
        method = self.surroundings.inherited(cls, "__call__")
        if isinstance(method, types.FunctionType):
            return None
        if isinstance(method, property | staticmethod | classmethod | functools.partialmethod):
            return self.call(method.__get__(function, cls), args, kwargs)
        if issubclass(cls, type) and not objects.is_fixed(function):
            hooks = [self.surroundings.inherited(function, name) for name in ("__init__", "__new__")]
            if any(isinstance(each, types.FunctionType | staticmethod) for each in hooks):
                return None
        if issubclass(cls, weakref.ref):
            if place := self.surroundings.place(function):
                self.surroundings.read(place, REFERENT, None)
            return None
        if is_script_method(function):
            state = functools.partial(script_state, function.owner)
            self.surroundings.ask(state, "the state of a TorchScript module", state())
        if cls is _CACHED:
            return self._cached(function, args, kwargs)
        return self._function(function, args, kwargs)

    def _expose(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> bool:
        given = [*args, *kwargs.values()]
        callables = [function, *[each for each in given if callable(each) and not isinstance(each, type)]]
        names = [_name_of(each) for each in callables if type(each).__module__ in ("builtins", "operator")]
        self.is_foreign = True
        return self.accesses.expose(given, any(name in _READING_ATTRIBUTES for name in names))

    # Functions.

    def _function(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Sequel:
        name, module = _name_of(function), getattr(function, "__module__", None) or type(function).__module__
        if type(function) in (operator.attrgetter, operator.itemgetter) and len(args) == 1:
            self._getter(function, args[0])
            return None
        if objects.is_standard(module) and self._built_in(name, args):
            return None
        if function is torch.from_numpy and args and self.surroundings.place(args[0]):
            self.host.expect_array(args[0])
            return None
        if any(function is each for each in _TAKING_ARRAYS) or converts_array(function, args):
            return None
        if name in ("urandom", "getrandom"):
            self.verdicts.refuse_draw("the system's random numbers")
        elif module in _OUTSIDE and name not in _HARMLESS:
            self.verdicts.cannot_repeat(_OUTSIDE[module], has_effect=module not in ("time", "datetime"))
        elif name == "input":
            self.verdicts.cannot_repeat("reads the terminal")
        elif name == "Random" and not args:
            self.verdicts.refuse_draw("the system's random numbers")
        elif objects.is_library(module):
            if not args and str(module).startswith("torch") and _SETTING.fullmatch(name):
                self.settings[function] = None
            self._expose(function, args, kwargs)
        else:
            self.is_foreign = True
            if self.accesses.expose([*args, *kwargs.values()], with_attributes=True):
                self.host.hand_off(f"passes a tensor to `{name}`, which is written in C")
        return None

    def _built_in(self, name: str, args: list[Any]) -> bool:
        """Says whether it is one of those that are described exactly."""
        accesses, first = self.accesses, args[0] if args else None
        if (
            name in ("getattr", "hasattr", "setattr", "delattr")
            and len(args) > 1
            and isinstance(args[1], str)
        ):
            if name in ("getattr", "hasattr"):
                accesses.load_attribute(first, args[1])
            else:
                accesses.store_attribute(first, args[1], f"__{name}__")
                self.has_stored |= not isinstance(args[-1], torch.Tensor)
        elif name == "vars":
            accesses.load_attribute(first, "__dict__")
        elif name in ("len", "bool", "truth"):
            accesses.measure(first, name != "len")
        elif name in ("id", "hash"):
            if self.surroundings.is_user_running:
                self.surroundings.pin(first)
        elif name == "globals":
            self.surroundings.hold(self.globals, "")
        elif name in _ITERATING:
            for each in args:
                accesses.iterate(each)
        else:
            return name in _BLIND
        return True

    def _getter(self, getter: Any, owner: Any) -> None:
        for key in getter.__reduce__()[1]:
            if type(getter) is operator.itemgetter:
                self.accesses.load_item(owner, key)
                continue
            *path, last = key.split(".")
            found = owner
            for name in path:
                self.accesses.load_attribute(found, name)
                found = getattr(found, name, None)
            self.accesses.load_attribute(found, last)

    def _cached(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Sequel:
        """The result outlives the call, so it is known. A guard asks the cache again, in case it is
        cleared."""
        misses, label = function.cache_info().misses, f"{_name_of(function)}()"
        self.surroundings.pin((*args, *kwargs.values()))

        self.cached_depth += 1

        def hold(result: Any) -> None:
            self.cached_depth -= 1
            if function.cache_info().maxsize == 0:
                return
            if function.cache_info().misses != misses:
                self.host.note_cached(result)
            given = (*args, *kwargs.values())
            if objects.is_library(function.__module__) or not all(objects.is_value(type(x)) for x in given):
                self.surroundings.hold(result, label, function.__module__)
            else:
                self.surroundings.ask(functools.partial(function, *args, **kwargs), label, result)

        return hold

    # Methods.

    def _method(
        self, receiver: Any, name: str, args: list[Any], kwargs: dict[str, Any], is_on_literal: bool
    ) -> Sequel:
        receiver = self.accesses.resolve(receiver)
        cls, place = type(receiver), self.surroundings.place(receiver)
        if name == "__call__":
            return None if isinstance(receiver, type) else self.call(receiver, args, kwargs)
        if name == "__getattribute__" and args:
            self.accesses.load_attribute(receiver, args[0])
        elif name in ("__setattr__", "__delattr__") and args:
            self.accesses.store_attribute(receiver, args[0], None)
            self.has_stored |= not isinstance(args[-1], torch.Tensor)
        elif receiver is torch.default_generator:
            return self.host.use_generator(name, args)
        elif issubclass(cls, objects.CONTAINERS) and name not in _READING_ATTRIBUTES:
            self._container_method(receiver, place, name, args, kwargs, is_on_literal)
        elif cls is contextvars.ContextVar and place:
            self._context_method(place, name)
        elif name in ("now", "utcnow", "today") and isinstance(receiver, type):
            self.verdicts.cannot_repeat(_OUTSIDE["datetime"], has_effect=False)
        elif name == "seed" and objects.is_random_generator(receiver) and not place and args in ([], [None]):
            self.verdicts.refuse_draw("the system's random numbers")
        elif name not in ("__new__", "__init__", "__get__", "__init_subclass__"):
            self.is_foreign = True
            self.accesses.expose([receiver, *args, *kwargs.values()], name in _READING_ATTRIBUTES)
            if place and not place.is_library and self._is_opaque(receiver, name):
                self.host.hand_off(
                    f"calls `{name}` of `{place.label}`, a {cls.__name__}, whose state is hidden"
                )
        return None

    @staticmethod
    def _is_opaque(receiver: Any, name: str) -> bool:
        cls = type(receiver)
        if not objects.has_hidden_state(cls) or objects.is_array(receiver) or issubclass(cls, io.IOBase):
            return issubclass(cls, io.IOBase) and name not in _HARMLESS
        is_pytorchs = cls.__module__.startswith("torch") or issubclass(cls, torch.Tensor)
        return not (is_pytorchs or issubclass(cls, (type, types.ModuleType, _CACHED, *_HARMLESS_RECEIVERS)))

    def _context_method(self, place: Place, name: str) -> None:
        self.surroundings.read(place, CALL_WITH, context_value)
        if name != "get":
            self.surroundings.write(place, CALL_WITH, context_value)

    def _container_method(
        self,
        receiver: Any,
        place: Place | None,
        name: str,
        args: list[Any],
        kwargs: dict[str, Any],
        is_on_literal: bool,
    ) -> None:
        accesses, surroundings, is_dict = self.accesses, self.surroundings, isinstance(receiver, dict)
        is_query = name in _QUERIES or name.startswith("is")
        if not is_query and (not name.startswith("__") or name.endswith("item__")) and name != "__getitem__":
            self.has_stored |= not args or not isinstance(args[-1], torch.Tensor)

        if name in ("append", "add") and len(args) == 1:
            if place:
                surroundings.add(place, args, is_on_literal)
        elif name == "extend" and args and type(args[0]) in (list, tuple):
            accesses.iterate(args[0])
            if place:
                surroundings.add(place, list(args[0]))
        elif name == "__getitem__" and args:
            accesses.load_item(receiver, args[0], None)
        elif is_dict and args and name in ("get", "__contains__", "setdefault", "pop", "__delitem__"):
            accesses.contains(receiver, args[0], None)
            is_present = dict.__contains__(receiver, args[0])
            if name not in ("get", "__contains__") and (name == "setdefault") != is_present:
                accesses.store_item(receiver, args[0], None)
        elif is_dict and args and name == "__setitem__":
            accesses.store_item(receiver, args[0], None)
        elif (
            is_dict
            and name == "update"
            and all(type(each) in (dict, collections.OrderedDict) for each in args)
        ):
            for source in (*args, kwargs):
                accesses.iterate(source)
                for key in source:
                    accesses.store_item(receiver, key, None)
        elif name == "__len__":
            if place:
                surroundings.read_length(place)
        else:
            if place:
                surroundings.read_all(place) if is_query or name == "__iter__" else surroundings.change(place)
            if name in ("index", "count", "remove", "sort", "__contains__", "__eq__", "__repr__"):
                accesses.expose(receiver)
            if name in ("insert", "appendleft", "__setitem__", "pop"):
                return
            self._expose(None, args, kwargs)
