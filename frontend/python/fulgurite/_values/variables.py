"""Python's own numbers that differ from call to call: a count of steps, a running mean, a rate that a
schedule sets. A guard on such a number's value would fail at every call, so a deferred one takes its
place."""

import types
from typing import Any

from fulgurite import _native as native
from fulgurite._sizes.named import could_be_size
from fulgurite._tracer import Tracer
from fulgurite._watch import changes, objects
from fulgurite._watch.accesses import slots_of
from fulgurite._watch.surroundings import Reading


class Variables:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.lessons = tracer, tracer.lessons

    def _stand_in(self, reading: Reading) -> Any:
        """Or the number itself."""
        if not objects.is_number(reading.found) or reading.label not in self.lessons.varying_numbers:
            return reading.found
        if reading.label not in self.lessons.fixed_numbers:
            return self.tracer.reader.variable(reading)
        may_name = self.lessons.naming.policy != native.NAME_NOTHING and could_be_size(reading.found)
        with self.tracer.observer.pausing(True):
            return self.tracer.reader.size_variable(reading) if may_name else reading.found

    def among_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call's own arguments, with those that vary deferred."""
        positional, keywords = self.tracer.surroundings.arguments
        return (
            tuple(
                self._stand_in(positional.readings[native.ITEM, at]) for at in range(len(positional.found))
            ),
            {key: self._stand_in(keywords.readings[native.ITEM, key]) for key in keywords.found},
        )

    def vary(self, reading: Reading) -> Any:
        """Comes just before Python reads a number. The store is taken back like any other."""
        tracer, place = self.tracer, reading.owner
        assert place
        has_slot = type(place.found) is types.CellType or reading.key in slots_of(type(place.found))
        holds_it = isinstance(place.found, dict) if reading.how == native.ITEM else has_slot
        may_store = not (place.is_library or tracer.graph.is_rehearsing or tracer.observer.of_body)
        if not (holds_it and may_store) or (variable := self._stand_in(reading)) is reading.found:
            return reading.found
        tracer.surroundings.write(place, reading.how, reading.key)
        changes.store(place.found, reading.how, reading.key, variable)
        return variable

    def learn_from(self, made: list[changes.Change]) -> None:
        """A total to which each call adds need not be seen to change first."""
        labels = {each.reading.label for each in made if each.reading and each.accumulates()}
        if labels - self.lessons.varying_numbers:
            self.lessons.varying_numbers |= labels
            self.tracer.retrace()
