"""Turns what a trace has read into the flat list of steps that native/guards.c runs before each call."""

import types
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Place, Reading, Surroundings


def _is_unique(place: Place) -> bool:
    """Whether nothing else can stand for the object. Any other may be replaced by one that reads the same."""
    cls = type(place.found)
    if issubclass(cls, torch.Tensor) or objects.is_array(place.found):
        return place.is_pinned
    is_marker = cls is object or (cls is types.FunctionType and place.is_library)
    return place.is_pinned or is_marker or objects.has_hidden_state(cls)


class GuardList:
    """Each step finds one object, and is known by that object's position among all that a check finds."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.labels = ["the arguments", "the keyword arguments"]
        self.found = [place.found for place in surroundings.arguments]  # as a check of this call would
        self._surroundings = surroundings
        self._steps: list[tuple[int, int, object, int, object, bool]] = []
        self._positions = {place.way: at for at, place in enumerate(surroundings.arguments)}
        self._dropped: set[Reading] = set()
        for reading in surroundings.readings:
            if not reading.is_guarded or (reading.owner and reading.owner.way in self._dropped):
                self._dropped.add(reading)
            elif reading.how != native.CONSTANT:
                self.position_of(reading)

    def add(
        self,
        how: int,
        source: int,
        key: object,
        label: str,
        check: int,
        found: object,
        distinct: bool = False,
    ) -> int:
        expected = type(found) if check == native.OF_TYPE else found if check != native.NUMBER else None
        if check == native.SAME_AS:
            expected = self.position(found)
        self._steps.append((how, source, key, check, expected, distinct))
        self.labels.append(label)
        self.found.append(found)
        return len(self.labels) - 1

    def finish(self) -> native.Guards:
        return native.Guards(tuple(self._steps))

    def position(self, found: Any) -> int:
        """Where a check puts the object that then has the place of `found`, which must be known."""
        return self.position_of(self._surroundings.places[id(found)].way)

    def position_of(self, reading: Reading) -> int:
        if reading not in self._positions:
            source = self.position_of(reading.owner.way) if reading.owner else 0
            check, distinct = self._check_for(reading)
            self._positions[reading] = self.add(
                reading.how, source, reading.key, reading.label, check, reading.found, distinct
            )
        return self._positions[reading]

    def _check_for(self, reading: Reading) -> tuple[int, bool]:
        """How to check what a step finds, and whether it must differ from what the others find. Two objects
        that were distinct while tracing must stay so: a store in one was not seen in the other."""
        found, cls = reading.found, type(reading.found)
        place = self._surroundings.place(found)
        if reading.is_variable:
            return native.OF_TYPE, False
        if reading.increments is not None:
            return native.NUMBER, False
        if place is None or cls is types.BuiltinMethodType:
            return native.IDENTICAL if issubclass(cls, torch.Tensor) else native.EQUAL, False
        if place.way is not reading:
            is_fixed = _is_unique(place) or place.way in self._dropped
            return native.IDENTICAL if is_fixed else native.SAME_AS, False
        if _is_unique(place):
            is_distinct = cls is types.FunctionType or not objects.has_hidden_state(cls) or place.is_pinned
            return native.IDENTICAL, is_distinct
        return native.OF_TYPE, not issubclass(cls, (tuple, *objects.FIELDS))
