"""The record of what a traced function has read and written outside itself.

An object is *known* if it was there before the call: it is an argument, or was read from a module's globals,
a class or another known object. Any other object was made by the function, so nothing can depend on it and
each call must make it anew. Only what is read from known objects is guarded, and only what is written to them
is repeated.
"""

import collections
import contextvars
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fulgurite import _native as native
from fulgurite._native import ATTRIBUTE, CALL_WITH, CONSTANT, INHERITED, ITEM, ITEM_COUNT, MISSING
from fulgurite._proxy import Proxy
from fulgurite._watch import objects
from fulgurite._watch.names import Names, parameter_names

# One thing that an object holds: a way to read, as a guard's step has it, and the key to read by.
Entry = tuple[int, Any]

# The parts of a way that a user would not spell out.
_UNSPOKEN = {"_parameters", "_buffers", "_modules", "__dict__", "cell_contents", "__self__", "__wrapped__"}


@dataclass(eq=False, slots=True)
class Reading:
    """An entry as it was before the call."""

    owner: "Place | None"
    how: int
    key: Any
    found: Any
    label: str
    is_guarded: bool = True
    is_variable: bool = False  # it is a number, and the trace holds for any of its type

    # While a number has only been counted up or down, as by `self.steps += 1`, nothing depends on its value.
    increments: list[int | float] | None = None
    awaits_store: bool = False


@dataclass(eq=False, slots=True)
class Place:
    """A known object, and the first way by which it was reached."""

    found: Any
    way: Reading
    is_library: bool  # it is reached only through a library's own globals or classes
    is_pinned: bool = False  # the trace holds for this very object only, because its identity was used
    is_in_variable: bool = False
    readings: dict[Entry, Reading] = field(default_factory=dict)
    written: dict[Entry, Any] = field(default_factory=dict)  # what each held before
    is_written_by_user: bool = False

    # For a container or an array.
    before: Any = None  # a copy, from before its first change
    is_wholly_read: bool = False
    added: list[Any] = field(default_factory=list)  # while the function has done nothing else to it
    adds_only_literals: bool = True

    @property
    def label(self) -> str:
        return self.way.label


def context_value(variable: contextvars.ContextVar[Any]) -> Any:
    return variable.get(MISSING)


def _has_items(container: Any) -> bool:
    return bool(native.find(ITEM_COUNT, container, None))


def _keys(container: Any) -> tuple[Any, ...]:
    return tuple(container) if type(container) is dict else tuple(objects.items_of(container))


class Surroundings:
    def __init__(self, originals: dict[int, Any]) -> None:
        """`originals` has what each of our own patches stands in for, by the patch's id."""
        self.places: dict[int, Place] = {}  # by the object's id
        self.readings: list[Reading] = []  # in order, so an owner's way comes before its entries
        self.is_user_running = True  # rather than a library
        self.listeners: list[Callable[[Place, Entry], None]] = []  # told of each read and each write
        self.write_count = 0

        # Given the first reading of a number, it may put something else in that place, and give that.
        self.vary: Callable[[Reading], Any] = lambda reading: reading.found
        self._originals = originals
        self._names = Names()
        self._stored_in_classes: set[str] = set()

    def place(self, found: object) -> Place | None:
        return self.places.get(id(found))

    def label(self, found: object) -> str:
        return self.places[id(found)].label if id(found) in self.places else "constant"

    # Coming to know an object.

    def add_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        names = parameter_names(function)
        names = names + [f"argument{index}" for index in range(len(names), len(args))]
        self._names.survey(function, dict(zip(names, args, strict=False)) | kwargs)
        self.arguments = [
            Place(each, Reading(None, CONSTANT, None, each, ""), False) for each in (args, kwargs)
        ]
        positional, keywords = self.arguments
        self.read(positional, ITEM_COUNT, None, "the number of arguments")
        for index in range(len(args)):
            self.read(positional, ITEM, index, names[index])
        self.read_all(keywords)

    def hold(self, found: Any, label: str, module: object = None) -> Place | None:
        """Knows an object to which no way leads, so that the guards must keep it. None for a plain value."""
        if id(found) not in self.places:
            self._note(Reading(None, CONSTANT, found, found, label), objects.is_library(module))
        return self.place(found)

    def ask(self, question: Any, label: str, answer: Any) -> None:
        """Guards the answer of a function that takes no arguments."""
        self._note(Reading(None, native.CALL_ALONE, question, answer, label), False)

    def _note(self, reading: Reading, is_library: bool) -> None:
        self.readings.append(reading)
        found, cls = reading.found, type(reading.found)
        if id(found) in self.places or found is MISSING or objects.is_value(cls) or issubclass(cls, Proxy):
            return
        if cls is tuple and not found:
            return
        if issubclass(cls, type | types.ModuleType):
            is_library = objects.is_library(found.__module__ if issubclass(cls, type) else found.__name__)
        elif cls is types.FunctionType and not found.__closure__:
            is_library = objects.is_library(found.__globals__.get("__name__"))
        place = self.places[id(found)] = Place(found, reading, is_library)
        reading.label = self._names.choose(found, reading.label)

        # C code reads these unseen, and they cannot change, so they are read at once.
        if issubclass(cls, tuple):
            self.read_all(place)
        elif issubclass(cls, objects.DICT_VIEWS):
            self.look_into(self.read(place, CALL_WITH, objects.viewed_dict))
        elif cls is not types.BuiltinMethodType or not isinstance(
            found.__self__, types.ModuleType | type | None
        ):
            for name in next((objects.FIELDS[base] for base in cls.__mro__ if base in objects.FIELDS), ()):
                self.read(place, ATTRIBUTE, name)

    # Reading.

    def tell(self, place: Place, how: int, key: Any) -> None:
        for listener in self.listeners:
            listener(place, (how, key))

    def read(self, place: Place, how: int, key: Any, label: str | None = None) -> Any:
        """What an entry holds now. Unless the function has put that there, the trace depends on it."""
        found = native.find(how, place.found, key)
        found = self._originals.get(id(found), found)
        if self.listeners:
            self.tell(place, how, key)
        if earlier := place.readings.get((how, key)):
            earlier.increments = None
            if (
                found is not earlier.found
                and (how, key) not in place.written
                and not place.is_wholly_read
                and how == ITEM
            ):
                self.hold(found, earlier.label)  # an import or another thread has put it there
        elif (how, key) not in place.written:
            self._add_reading(place, how, key, found, label)
            if objects.is_number(found):
                return self.vary(place.readings[how, key])
        return found

    def _add_reading(self, place: Place, how: int, key: Any, found: Any, label: str | None = None) -> None:
        if label is None:
            is_spoken = isinstance(key, str | int) and key not in _UNSPOKEN
            label = ".".join(filter(None, (place.label, str(key) if is_spoken else "")))
        reading = place.readings[how, key] = Reading(place, how, key, found, label)
        self._note(reading, place.is_library)

    def read_variable(self, holder: Place, how: int, key: str, name: str) -> None:
        """A global, or a variable of a closure."""
        if place := self.place(self.read(holder, how, key, name)):
            place.is_in_variable = True

    def adopt(self, place: Place, how: int, key: Any, made: Any) -> None:
        """Takes an object that the function has just derived from a known one, such as a row of an array, as
        known too. The guards derive it again in the same way."""
        self._add_reading(place, how, key, made)

    def read_to_count(self, place: Place, how: int, key: Any, label: str | None = None) -> Reading | None:
        """Reads an entry for an augmented assignment. Gives the reading, while that may be just a tally."""
        earlier = place.readings.get((how, key))
        if earlier and earlier.increments is not None:
            return earlier
        is_new = not earlier and (how, key) not in place.written
        if type(self.read(place, how, key, label)) not in (int, float) or not is_new:
            return None
        place.readings[how, key].increments = []
        return place.readings[how, key]

    def item(self, container: Any, key: Any) -> Any:
        """For our own code, where it reads a dict in place of PyTorch's."""
        self.pin(key)
        place = self.place(container)
        return self.read(place, ITEM, key) if place else native.find(ITEM, container, key)

    def attributes(self, place: Place) -> Place | None:
        """The dict that holds an object's attributes."""
        found, cls = place.found, type(place.found)
        if issubclass(cls, types.ModuleType):
            return self.hold(vars(found), found.__name__, found.__name__)
        if issubclass(cls, threading.local):
            return self.place(self.read(place, CALL_WITH, objects.local_attributes))
        return self.place(self.read(place, ATTRIBUTE, "__dict__")) if cls.__dictoffset__ else None

    def inherited(self, cls: type, name: str) -> Any:
        """What a class, or a base of it, has under a name."""
        if not objects.is_fixed(cls):
            place = self.places.get(id(cls)) or self.hold(cls, cls.__name__)
            assert place
            is_own_store = name in self._stored_in_classes and any(
                (INHERITED, name) in base.written for base in map(self.place, cls.__mro__[1:]) if base
            )
            if not is_own_store:
                return self.read(place, INHERITED, name, f"{cls.__name__}.{name}")
        return native.find(INHERITED, cls, name)

    def pin(self, key: Any) -> None:
        """For an object that serves as a key, so that no other can take its place."""
        if isinstance(key, tuple):
            for part in key:
                self.pin(part)
        elif place := self.place(key):
            place.is_pinned = True

    def read_length(self, place: Place, only_whether_empty: bool = False) -> None:
        if place.is_wholly_read:
            return
        if place.before is not None:
            self.read_all(place)
        elif only_whether_empty and _has_items(place.found):
            self.read(place, CALL_WITH, _has_items)
        else:
            self.read(place, ITEM_COUNT, None, f"the length of {place.label}")

    def look_into(self, found: object) -> None:
        place = self.place(found)
        if place and (isinstance(found, objects.CONTAINERS) or objects.is_array(found)):
            self.read_all(place)

    def read_all(self, place: Place) -> None:
        """The trace depends on all that a container or an array held. So whatever is done to it from now on
        needs no watching: its contents afterwards are the same at each call."""
        if self.listeners and isinstance(place.found, (dict, *objects.SEQUENCES)):
            for key in list(place.found) if isinstance(place.found, dict) else range(len(place.found)):
                self.tell(place, ITEM, key)
        if place.is_wholly_read:
            return
        place.is_wholly_read = True
        self._keep_contents(place)
        before, found = place.before, place.found
        if objects.is_array(found):
            self._add_reading(place, CALL_WITH, objects.array_contents, objects.array_contents(before))
            return
        if (ITEM_COUNT, None) not in place.readings:
            self._add_reading(place, ITEM_COUNT, None, len(before), f"the length of {place.label}")
        if isinstance(found, set):
            self._add_reading(place, CALL_WITH, frozenset, frozenset(before))
            for member in before:
                self.hold(member, place.label)
                self.pin(member)
            return
        if isinstance(found, collections.deque):
            self.read(place, ATTRIBUTE, "maxlen")
        if isinstance(found, dict):
            for key in before:
                if not objects.is_value(type(key)):
                    self.hold(key, place.label)
                    self.pin(key)
            if len(before) > 1 or place.written:
                self._add_reading(place, CALL_WITH, _keys, tuple(before), f"the keys of {place.label}")
        for key, item in before.items() if isinstance(found, dict) else enumerate(before):
            if earlier := place.readings.get((ITEM, key)):
                earlier.increments = None
            elif (ITEM, key) not in place.written:
                self._add_reading(place, ITEM, key, self._originals.get(id(item), item))

    # Writing.

    def _keep_contents(self, place: Place) -> None:
        if place.before is None:
            found = place.found
            is_numpy = objects.is_array(found) and hasattr(found, "dtype")
            place.before = (
                found.copy() if is_numpy else found[:] if objects.is_array(found) else objects.items_of(found)
            )

    def _count_write(self, place: Place) -> None:
        self.write_count += self.is_user_running or not place.is_library
        place.is_written_by_user |= self.is_user_running

    def write(self, place: Place, how: int, key: Any) -> None:
        """Comes just before the function stores in an entry, or deletes it."""
        self._count_write(place)
        self.tell(place, how, key)
        if how == ITEM:
            self._keep_contents(place)
        elif how == INHERITED:
            self._stored_in_classes.add(key)
        if reading := place.readings.get((how, key)):
            reading.increments = reading.increments if reading.awaits_store else None
            reading.awaits_store = False
        if (how, key) not in place.written:
            found = place.found
            place.written[how, key] = (
                vars(found).get(key, MISSING) if how == INHERITED else native.find(how, found, key)
            )

    def add(self, place: Place, items: list[Any], are_literals: bool = False) -> None:
        """Comes just before the function appends to a sequence, or adds to a set."""
        self._count_write(place)
        self._keep_contents(place)
        place.added += items
        place.adds_only_literals &= are_literals

    def change(self, place: Place) -> None:
        """Comes just before any other change to a container."""
        self._count_write(place)
        self.read_all(place)

    def changed_places(self) -> Iterator[Place]:
        return (place for place in self.places.values() if place.written or place.before is not None)
