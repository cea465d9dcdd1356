"""The Python state that a function can reach while it is traced, as it was before the function touched it.

The search starts at the function and its arguments. It enters every container, but follows an attribute, a
global or a closure's variable only once code that names it has begun to run. So it finds what the trace may
depend on and little else, and finds it before that code can change it. _guards.py turns the findings into
guards, and _replay.py repeats the changes.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite._bytecode import ATTRIBUTE, GLOBAL, LIBRARY_ATTRIBUTE, VARIABLE, has_state, is_library, uses
from fulgurite._native import MISSING
from fulgurite._streams import Streams

Cue = tuple[Hashable, str]

_ATOMS = (type(None), int, float, complex, str, bytes, enum.Enum, types.CodeType)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_FIELDS = {
    types.FunctionType: ("__code__", "__defaults__", "__kwdefaults__"),
    types.MethodType: ("__func__", "__self__"),
    types.CellType: ("cell_contents",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
}


class Kind(enum.Enum):
    ITEMS = enum.auto()  # of a container
    ATTRIBUTES = enum.auto()  # in a __dict__
    SLOTS = enum.auto()
    FIELDS = enum.auto()  # attributes that are followed whatever code runs
    GLOBALS = enum.auto()
    CLOSURE = enum.auto()


def _field(owner: object, name: str) -> object:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty cell raises the second
        return MISSING


@dataclass(eq=False)
class Shelf:
    """Some of the references that one object holds."""

    owner: Any
    kind: Kind
    label: str
    names: tuple[str, ...] = ()  # of slots, fields or arguments
    before: dict[Any, Any] = field(default_factory=dict)
    exempt: set[Any] = field(default_factory=set)  # keys that someone else guards

    def now(self) -> dict[Any, Any]:
        match self.kind:
            case Kind.ITEMS | Kind.GLOBALS if isinstance(self.owner, dict):
                return dict(self.owner.items())
            case Kind.ITEMS:
                return dict(enumerate(self.owner))
            case Kind.ATTRIBUTES:
                return dict(vars(self.owner))
            case Kind.CLOSURE:
                return dict(enumerate(self.owner.__closure__))
        return {name: _field(self.owner, name) for name in self.names}

    def cues(self, key: Any) -> list[Cue]:
        """The names by which code can reach that entry; none if it needs no name."""
        if self.kind is Kind.GLOBALS:
            return [((GLOBAL, id(self.owner)), key)]
        if self.kind is Kind.CLOSURE:
            code = self.owner.__code__
            return [((VARIABLE, id(code)), code.co_freevars[key])]
        if self.kind in (Kind.ITEMS, Kind.FIELDS) or key in _REGISTRIES or key in ("forward", "__call__"):
            return []
        stem = str(key).rstrip("0123456789")  # as in getattr(self, f"layer{i}")
        cues: list[Cue] = [(ATTRIBUTE, key), (ATTRIBUTE, stem)]
        if self.is_inherited:
            cues.append((LIBRARY_ATTRIBUTE, key))
        elif isinstance(self.owner, _RECORDS) or dataclasses.is_dataclass(self.owner):
            cues.append((ATTRIBUTE, "__dict__"))
        return cues

    @functools.cached_property
    def is_inherited(self) -> bool:
        """Whether a library's code may read the owner's attributes."""
        return any(
            is_library(base.__module__) and has_state(base.__module__) for base in type(self.owner).__mro__
        )

    def label_of(self, key: Any) -> str:
        if self.kind is Kind.CLOSURE:
            return str(self.owner.__code__.co_freevars[key])
        if self.kind is Kind.ITEMS and self.names:
            return self.names[key]
        if isinstance(key, str) and key in (*_REGISTRIES, "cell_contents", "__self__", "__wrapped__"):
            return self.label
        part = str(key) if isinstance(key, str | int) else "item"
        return f"{self.label}.{part}" if self.label else part


@dataclass(eq=False)
class Place:
    """An object that was found, and the way to it."""

    found: Any
    label: str
    parent: tuple[Shelf, Any] | None  # None for one that is simply held
    shelves: list[Shelf] = field(default_factory=list)


def is_users_class(found: object) -> bool:
    return isinstance(found, type) and not is_library(found.__module__)


def has_attributes(found: object) -> bool:
    """Whether the attributes of an object are state that a model may depend on."""
    if isinstance(found, types.ModuleType):
        return not is_library(found.__name__)
    if isinstance(found, type):
        return is_users_class(found)
    module = type(found).__module__
    open_types = (*_RECORDS, torch.Tensor, types.FunctionType)
    return not is_library(module) or has_state(module) or isinstance(found, open_types)


def slots_of(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__ if is_users_class(base) for item in vars(base).items())
    return tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))


def _shelves_of(found: Any, label: str) -> Iterator[Shelf]:
    cls = type(found)
    if issubclass(cls, dict | list | tuple | collections.deque):
        yield Shelf(found, Kind.ITEMS, label)
    if cls in _FIELDS:
        yield Shelf(found, Kind.FIELDS, label, _FIELDS[cls])
    if cls is types.FunctionType and found.__closure__:
        yield Shelf(found, Kind.CLOSURE, label)
    attributes = _field(found, "__dict__")
    if attributes is MISSING:
        pass
    elif has_attributes(found):
        yield Shelf(found, Kind.ATTRIBUTES, label)
    elif isinstance(attributes, dict) and "__wrapped__" in attributes:
        yield Shelf(found, Kind.FIELDS, label, ("__wrapped__",))
    if slots := slots_of(cls):
        yield Shelf(found, Kind.SLOTS, label, slots)


class Surroundings:
    def __init__(self) -> None:
        self.places: dict[int, Place] = {}  # by the object's id
        self.roots: list[Any] = []  # objects that are held, rather than found by a way from another
        self.namespaces: dict[int, Shelf] = {}  # of globals
        self._streams = Streams()
        self._roles: dict[Cue, set[str]] = {}
        self._waiting: dict[Cue, list[tuple[Shelf, Any]]] = collections.defaultdict(list)
        self._pending: collections.deque[tuple[Shelf, Any]] = collections.deque()
        self._codes: dict[int, types.CodeType] = {}
        self.importing = False  # whether the function is importing a module, which is not traced

    # Finding.

    def add_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]) -> None:
        names = names + [f"argument{index}" for index in range(len(names), len(args))]
        for given, shelf in (
            (args, Shelf(args, Kind.ITEMS, "", tuple(names))),
            (kwargs, Shelf(kwargs, Kind.ITEMS, "")),
        ):
            self.places[id(given)] = Place(given, "", None, [shelf])
            self._stock(shelf)
        self._search()

    def hold(self, found: object, label: str) -> None:
        """Searches from an object that may have no known place, in which case the guards keep it."""
        if id(found) not in self.places:
            self.roots.append(found)
            self._enter(found, label, None)
            self._search()

    def follow(self, owner: object, name: str) -> Any:
        """Reads an attribute that is not in a __dict__, and has it guarded."""
        self.hold(owner, "constant")
        place = self.places[id(owner)]
        if not self.follows(owner, name):
            place.shelves.append(Shelf(owner, Kind.FIELDS, place.label, (name,)))
            self._stock(place.shelves[-1])
            self._search()
        return _field(owner, name)

    def follows(self, owner: object, name: str) -> bool:
        return id(owner) in self.places and any(name in each.names for each in self.places[id(owner)].shelves)

    def read_by_library(self, *names: str) -> None:
        """For what we read in place of a library's code."""
        for name in names:
            self._use((LIBRARY_ATTRIBUTE, name), "read")
        self._search()

    def accept(self, owner: object, key: Any) -> None:
        """Takes one entry of a dict, or one attribute, as having been there before the call."""
        if id(owner) in self.places:
            shelf = self.places[id(owner)].shelves[0]
            shelf.before[key] = (owner if isinstance(owner, dict) else vars(owner))[key]
            self._pending.append((shelf, key))
            self._search()

    def exempt(self, group: dict[str, Any], key: str) -> None:
        """Leaves the guarding of an optimizer's setting to the caller, unless the user's code names it
        too."""
        if id(group) in self.places:
            self.places[id(group)].shelves[0].exempt.add(key)

    def rename(self, found: object, label: str) -> None:
        if id(found) in self.places:
            self.places[id(found)].label = label

    def _enter(self, found: Any, label: str, parent: tuple[Shelf, Any] | None) -> None:
        if type(found) is str:  # it may be meant for getattr
            self._use((ATTRIBUTE, found), "read")
        if isinstance(found, _ATOMS) or id(found) in self.places:
            return
        place = self.places[id(found)] = Place(found, label, parent, list(_shelves_of(found, label)))
        for shelf in place.shelves:
            self._stock(shelf)
        if not place.shelves:
            self._streams.note(found, label)
        for base in (found if isinstance(found, type) else type(found)).__mro__:
            if is_users_class(base) and id(base) not in self.places:
                self.roots.append(base)
                self._enter(base, base.__name__, None)

    def _stock(self, shelf: Shelf) -> None:
        shelf.before = shelf.now()
        for key in shelf.before:
            cues = shelf.cues(key)
            if not cues or any(cue in self._roles for cue in cues):
                self._pending.append((shelf, key))
            else:
                for cue in cues:
                    self._waiting[cue].append((shelf, key))

    def _use(self, cue: Cue, role: str) -> None:
        self._roles.setdefault(cue, set()).add(role)
        self._pending.extend(self._waiting.pop(cue, ()))

    def _search(self) -> None:
        with torch._C.DisableTorchFunction():
            while self._pending:
                shelf, key = self._pending.popleft()
                self._enter(shelf.before.get(key), shelf.label_of(key), (shelf, key))

    # Watching which code runs.

    def watch(self, function: Callable[[], Any]) -> Any:
        """Calls the function, and searches on as its code runs."""
        return native.watch(function, self._codes, self._meet)

    def _meet(self, frame: types.FrameType | None) -> bool:
        self.importing = frame is not None and frame.f_code.co_name == "_find_and_load"
        if frame is None or self.importing:
            return self.importing
        code, namespace = frame.f_code, frame.f_globals
        self._codes[id(code)] = code
        scopes: dict[Hashable, Hashable] = {GLOBAL: (GLOBAL, id(namespace)), VARIABLE: (VARIABLE, id(code))}
        for space, name, role in uses(code, namespace.get("__name__")):
            if space == GLOBAL and id(namespace) not in self.namespaces:
                self.namespaces[id(namespace)] = Shelf(namespace, Kind.GLOBALS, "")
                self._stock(self.namespaces[id(namespace)])
            self._use((scopes.get(space, space), name), role)
        self._search()
        return False

    # What was found.

    def roles(self, shelf: Shelf, key: Any) -> set[str]:
        """How the code that ran may have used an entry: see _bytecode.Use."""
        cues = shelf.cues(key)
        return {role for cue in cues for role in self._roles.get(cue, ())} if cues else {"read"}

    def names_setting(self, key: str) -> bool:
        """Whether the user's code so far may have read or set that setting of an optimizer."""
        return (ATTRIBUTE, "param_groups") in self._roles and (ATTRIBUTE, key) in self._roles

    def needs_guard(self, shelf: Shelf, key: Any) -> bool:
        return "read" in self.roles(shelf, key) and (key not in shelf.exempt or self.names_setting(key))

    def drawn(self) -> list[str]:
        """The generators and iterators that the function has drawn from."""
        return self._streams.drawn(any(self.roles(shelf, "next") for shelf in self.namespaces.values()))

    def label(self, found: object) -> str:
        return self.places[id(found)].label if id(found) in self.places else "constant"

    def shelves(self) -> Iterator[Shelf]:
        yield from self.namespaces.values()
        for place in self.places.values():
            yield from place.shelves
