"""Turns what a trace found in its surroundings into the flat list of steps that native/guards.c runs."""

import collections
import sys
import types
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite._surroundings import Kind, Shelf, Surroundings

_ARGUMENTS, _KEYWORDS = 0, 1

# An attribute that is added to an instance may hide its class's, or answer a hasattr. Not so for these.
_UNCOUNTED = type | types.ModuleType | types.FunctionType | torch.Tensor

_SETTINGS = {
    "grad mode": torch.is_grad_enabled,
    "the default dtype": torch.get_default_dtype,
    "the use of torch.func": torch._C._are_functorch_transforms_active,
}


def _contents(array: Any) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()


class GuardList:
    """Each step finds one object, and is known by that object's position among all that a check finds."""

    def __init__(self, surroundings: Surroundings, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.labels = ["the arguments", "the keyword arguments"]
        self._surroundings = surroundings
        self._steps: list[tuple[int, int, object, int, object, int]] = []
        self._positions: dict[int, int] = {}  # by the object's id
        self._openings: dict[Shelf, int] = {}
        self._unopened: collections.deque[tuple[Any, int]] = collections.deque()

        self._guard_settings()
        for position, given in ((_ARGUMENTS, args), (_KEYWORDS, kwargs)):
            self.add(native.CALL_WITH, position, len, self.labels[position], native.EQUAL, len(given))
            if given:
                self._positions[id(given)] = position
                self._unopened.append((given, position))
        self._open_all()
        for root in surroundings.roots:
            if id(root) not in self._positions:
                self._guard(native.CONSTANT, 0, root, root, surroundings.label(root))
                self._open_all()
        for shelf in surroundings.namespaces.values():
            self._guard_shelf(shelf, 0)
            self._open_all()

    def add(
        self,
        read: int,
        source: int,
        key: object,
        label: str,
        check: int = native.ANYTHING,
        expected: object = None,
        number: int = 0,
    ) -> int:
        self._steps.append((read, source, key, check, expected, number))
        self.labels.append(label)
        return len(self.labels) - 1

    def finish(self) -> native.Guards:
        return native.Guards(tuple(self._steps))

    def _guard_settings(self) -> None:
        for label, ask in _SETTINGS.items():
            self.add(native.CALL_ALONE, 0, ask, label, native.EQUAL, ask())
        autocast = torch._C._is_any_autocast_enabled
        self.add(native.CALL_ALONE, 0, autocast, "autocast", native.EQUAL, autocast())
        if autocast():
            cpu = self.add(native.CONSTANT, 0, "cpu", "")
            for question in (torch.is_autocast_enabled, torch.get_autocast_dtype):
                self.add(native.CALL_WITH, cpu, question, "autocast", native.EQUAL, question("cpu"))
        forward_mode = self.add(native.CONSTANT, 0, vars(torch.autograd.forward_ad), "")
        self.add(native.ITEM, forward_mode, "_current_level", "forward mode", native.EQUAL, -1)

    def _guard(self, read: int, source: int, key: object, found: Any, label: str) -> None:
        """Guards an object that the trace may depend on, and later what it holds."""

        def step(check: int, expected: object = None, number: int = 0) -> int:
            return self.add(read, source, key, label, check, expected, number)

        place, numpy = self._surroundings.places.get(id(found)), sys.modules.get("numpy")
        if isinstance(found, set):
            step(native.EQUAL, found.copy())
        elif numpy and isinstance(found, numpy.ndarray):
            position = step(native.OF_TYPE, type(found))
            self.add(native.CALL_WITH, position, _contents, label, native.EQUAL, _contents(found))
        elif not place or not place.shelves:
            step(native.EQUAL, found)
        elif id(found) in self._positions and not isinstance(found, tuple | types.MethodType):
            step(native.SAME_AS, number=self._positions[id(found)])
        else:
            if isinstance(found, type | types.ModuleType):
                position = step(native.EQUAL, found)
            elif place.shelves[0].kind is Kind.ITEMS:
                position = step(native.OF_LENGTH, type(found), len(place.shelves[0].before))
            else:
                position = step(native.OF_TYPE, type(found))
            self._positions.setdefault(id(found), position)
            self._unopened.append((found, position))

    def _open_all(self) -> None:
        while self._unopened:
            found, position = self._unopened.popleft()
            for shelf in self._surroundings.places[id(found)].shelves:
                self._guard_shelf(shelf, position)

    def _open(self, shelf: Shelf, owner: int) -> int:
        """The object that a shelf's entries are read from."""
        if shelf.kind not in (Kind.GLOBALS, Kind.ATTRIBUTES, Kind.CLOSURE):
            return owner
        if shelf not in self._openings:
            if shelf.kind is Kind.GLOBALS:
                position = self.add(native.CONSTANT, 0, shelf.owner, "")
            elif shelf.kind is Kind.CLOSURE:
                position = self.add(native.ATTRIBUTE, owner, "__closure__", shelf.label)
            else:
                position = self.add(native.ATTRIBUTE, owner, "__dict__", shelf.label)
            self._openings[shelf] = position
        return self._openings[shelf]

    @staticmethod
    def _reading(shelf: Shelf) -> int:
        return native.ATTRIBUTE if shelf.kind in (Kind.SLOTS, Kind.FIELDS) else native.ITEM

    def _guard_shelf(self, shelf: Shelf, owner: int) -> None:
        keys = list(shelf.before)
        if shelf.kind is Kind.ATTRIBUTES and not isinstance(shelf.owner, _UNCOUNTED):
            label = f"the set of attributes of {shelf.label or 'the module'}"
            self.add(native.CALL_WITH, self._open(shelf, owner), len, label, native.EQUAL, len(keys))
        is_dict = isinstance(shelf.owner, dict) and shelf.kind is Kind.ITEMS
        if is_dict and len(keys) > 1 and all(isinstance(key, str | int) for key in keys):
            label = f"the order of {shelf.label or 'the keyword arguments'}"
            self.add(native.CALL_WITH, owner, tuple, label, native.EQUAL, tuple(keys))
        for key in keys:
            if isinstance(key, torch.Tensor) and id(key) in self._positions:
                self.add(native.CONSTANT, 0, key, shelf.label, native.SAME_AS, None, self._positions[id(key)])
            if self._surroundings.needs_guard(shelf, key):
                source = self._open(shelf, owner)
                self._guard(self._reading(shelf), source, key, shelf.before[key], shelf.label_of(key))

    def position(self, found: object) -> int:
        """Where a check puts the object that now has the place of `found`."""
        if id(found) not in self._positions:
            place = self._surroundings.places.get(id(found))
            if place and place.parent:
                shelf, key = place.parent
                source = self._open(shelf, 0 if shelf.kind is Kind.GLOBALS else self.position(shelf.owner))
                position = self.add(
                    self._reading(shelf), source, key, place.label, native.OF_TYPE, type(found)
                )
            else:
                position = self.add(native.CONSTANT, 0, found, "")
            self._positions[id(found)] = position
        return self._positions[id(found)]
