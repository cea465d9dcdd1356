"""The kinds of Python object that the observer tells apart."""

import collections
import enum
import functools
import gc
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from fulgurite import _native as native

_T = TypeVar("_T")

_STANDARD = sys.stdlib_module_names | {"numpy", "typing_extensions"}
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

SEQUENCES = (list, collections.deque)
CONTAINERS = (dict, set, *SEQUENCES)
WEAK_PROXIES = (weakref.ProxyType, weakref.CallableProxyType)

# These show the contents of a dict that they hide.
DICT_VIEWS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))

# The attributes through which C code reaches other objects, with no instruction to show for it.
FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    types.BuiltinMethodType: ("__self__",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
}


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def for_each_class(question: Callable[[type], _T]) -> Callable[[type], _T]:
    """Keeps the answers for the classes that were asked about most recently."""
    return functools.lru_cache(maxsize=1024)(question)  # type: ignore[return-value]


@functools.cache
def is_standard(module: Hashable) -> bool:
    """Whether the module of that name is Python's or NumPy's, whose own globals are taken as fixed."""
    return isinstance(module, str) and module.partition(".")[0] in _STANDARD


@functools.cache
def is_library(module: Hashable) -> bool:
    """Whether it is one of those, PyTorch's or ours."""
    return is_standard(module) or (
        isinstance(module, str) and module.partition(".")[0] in ("torch", "fulgurite")
    )


def is_fixed(cls: type) -> bool:
    """Whether a class is one that cannot be given other attributes, as the built-in ones are."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def base_in_c(cls: type) -> Any:
    """The first among a class and its bases that is written in C."""

    def makes_its_own(each: type) -> bool:
        new = vars(each).get("__new__")
        return type(new) is types.BuiltinFunctionType and new.__self__ is each

    return next(each for each in cls.__mro__ if is_fixed(each) or makes_its_own(each))


def is_python_method(cls: type, name: str) -> bool:
    return isinstance(native.find(native.INHERITED, cls, name), types.FunctionType)


@for_each_class
def is_value(cls: type) -> bool:
    """Whether the objects of a class never change and refer to nothing that does, so that equal ones are
    interchangeable. A class that is written in C and hashes by value is taken to be such."""
    if issubclass(cls, enum.Enum | slice | types.NoneType | types.EllipsisType) or cls.__name__ == "Size":
        return cls.__name__ != "Size" or cls.__module__ == "torch"
    if cls.__dictoffset__ or issubclass(cls, (tuple, weakref.ref, *WEAK_PROXIES, *FIELDS, *DICT_VIEWS)):
        return False
    is_in_c = base_in_c(cls) is cls or issubclass(cls, int | float | str)
    return is_in_c and cls.__hash__ not in (None, object.__hash__) and cls.__name__ != "ContextVar"


@for_each_class
def has_hidden_state(cls: type) -> bool:
    """Whether the objects of a class keep state in C that the observer cannot read entry by entry."""
    base = base_in_c(cls)
    readable = (*CONTAINERS, *FIELDS, *DICT_VIEWS, *WEAK_PROXIES, tuple, weakref.ref, threading.local)
    readable += (types.SimpleNamespace, types.FunctionType, types.CellType, BaseException)
    return base is not object and not issubclass(base, readable)


def is_array(found: object) -> bool:
    """Whether it is a block of memory whose elements Python can read and write."""
    numpy, cls = sys.modules.get("numpy"), type(found)
    return issubclass(cls, (bytearray, numpy.ndarray) if numpy else bytearray) or cls.__module__ == "array"


def is_random_generator(found: object) -> bool:
    numpy = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState, numpy.BitGenerator) if numpy else ()
    return issubclass(type(found), (random.Random, *kinds))


def viewed_dict(view: object) -> Any:
    return gc.get_referents(view)[0]


def local_attributes(local: threading.local) -> Any:
    """This thread's."""
    return threading.local.__getattribute__(local, "__dict__")


def array_contents(array: Any) -> tuple[object, ...]:
    if hasattr(array, "dtype"):
        return array.dtype, array.shape, array.tobytes()
    return getattr(array, "typecode", None), bytes(array)


def put_item(target: Any, key: Any, value: Any) -> None:
    """Stores in a dict, or deletes if given MISSING. No method of a subclass runs: it did while tracing."""
    base: Any = collections.OrderedDict if isinstance(target, collections.OrderedDict) else dict
    if value is not native.MISSING:
        base.__setitem__(target, key, value)
    elif dict.__contains__(target, key):
        base.__delitem__(target, key)


def items_of(container: Any) -> Any:
    """A plain copy of a dict, or a list of any other container's items."""
    if type(container) in (list, tuple):
        return list(container)
    if isinstance(container, dict):
        base: Any = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        return {key: dict.__getitem__(container, key) for key in base.__iter__(container)}
    base = next(
        each for each in (list, tuple, set, frozenset, collections.deque) if isinstance(container, each)
    )
    return list(base.__iter__(container))


def add_items(container: Any, *items: Any) -> None:
    if isinstance(container, set):
        set.update(container, items)
    else:
        (list if isinstance(container, list) else collections.deque).extend(container, items)  # type: ignore[arg-type]


def replace_items(container: Any, *items: Any) -> None:
    next(each for each in (set, *SEQUENCES) if isinstance(container, each)).clear(container)
    add_items(container, *items)


def reorder(target: Any, *keys: Any) -> None:
    for key in keys:
        value = dict.__getitem__(target, key)
        put_item(target, key, native.MISSING)
        put_item(target, key, value)


def is_number(found: object) -> bool:
    """An int or a float. NumPy's f64 is a float."""
    cls = type(found)
    return cls is int or cls is float or (issubclass(cls, float) and cls.__module__ == "numpy")
