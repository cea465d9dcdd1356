"""The stores that a function made while it was traced. They are taken back, so that each call can make them
with its own tensors, the first call too."""

import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fulgurite import _native as native
from fulgurite._native import ATTRIBUTE, INHERITED, ITEM, MISSING
from fulgurite._values.deferred import Variable, is_deferred
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Place, Reading, Surroundings


@dataclass
class Change:
    """A call of `function` on the changed object and `args`."""

    place: Place
    label: str
    function: Callable[..., None]
    args: tuple[Any, ...]
    undo: tuple[Any, ...]  # a function and its further arguments, likewise
    reading: Reading | None = None  # of the entry, if there is one

    def _replaces(self) -> tuple[Reading, Any] | None:
        """The reading, and what is stored over it."""
        return (self.reading, self.args[-1]) if self.reading and self.function is store else None

    def keeps_variable(self) -> bool:
        """Whether all that it stores is the stand-in for the number that was there."""
        if not (pair := self._replaces()) or not is_deferred(pair[1]):
            return False
        return any(type(part) is Variable and part.reading is pair[0] for part in pair[1].args[:1])

    def accumulates(self) -> bool:
        """Whether it replaces a number that it has read with one that will differ at each call."""
        if not (pair := self._replaces()) or not is_deferred(pair[1]):
            return False
        return objects.is_number(pair[0].found) and not pair[0].is_variable and pair[1].value is MISSING

    def defeats_guard(self) -> bool:
        """Whether it replaces a plain value that the trace depends on."""
        pair = self._replaces()
        return bool(pair and not pair[0].is_variable and objects.is_value(type(pair[0].found)))


def store(owner: Any, how: int, key: Any, value: Any) -> None:
    """The opposite of a guard's reading. MISSING deletes."""
    if how == ITEM and isinstance(owner, dict):
        objects.put_item(owner, key, value)
    elif how == ITEM:
        list.__setitem__(owner, key, value)
    elif how in (ATTRIBUTE, INHERITED):
        base: Any = type if how == INHERITED else object
        if value is not MISSING:
            base.__setattr__(owner, key, value)
        elif key in vars(owner) if how == INHERITED else native.find(how, owner, key) is not MISSING:
            base.__delattr__(owner, key)
    elif value is not MISSING:
        contextvars.ContextVar.set(owner, value)


def count(owner: Any, how: int, key: Any, *increments: Any) -> None:
    total = native.find(how, owner, key)
    for each in increments:
        total += each
    store(owner, how, key, total)


def fill(array: Any, contents: Any) -> None:
    array[... if hasattr(array, "dtype") else slice(None)] = contents


def _entry_change(place: Place, how: int, key: Any, old: Any) -> Change:
    found, reading = place.found, place.readings.get((how, key))
    label = (
        reading.label if reading else ".".join(filter(None, (place.label, key if type(key) is str else "")))
    )
    undo = store, how, key, old
    if reading and reading.increments:
        return Change(place, label, count, (how, key, *reading.increments), undo, reading)
    new = vars(found).get(key, MISSING) if how == INHERITED else native.find(how, found, key)
    return Change(place, label, store, (how, key, new), undo, reading)


def _dict_changes(place: Place) -> Iterator[Change]:
    before, now = place.before, objects.items_of(place.found)
    unseen = before | now if place.is_wholly_read else {}
    keys = [key for _, key in place.written]
    keys += [
        key
        for key in unseen
        if (ITEM, key) not in place.written and before.get(key, MISSING) is not now.get(key, MISSING)
    ]
    yield from (_entry_change(place, ITEM, key, before.get(key, MISSING)) for key in keys)

    # A key that was deleted and stored again has moved to the end, and undoing a deletion would move one too.
    kept = [key for key in before if key in now]
    if len(kept) < len(before) or any(a is not b for a, b in zip(kept, now, strict=False)):
        order = tuple(now) if place.is_wholly_read else ()
        yield Change(place, place.label, objects.reorder, order, (objects.reorder, *before))


def _changes_in(place: Place) -> Iterator[Change]:
    found, before = place.found, place.before
    if isinstance(found, dict) and before is not None:
        yield from _dict_changes(place)
    elif objects.is_array(found):
        if objects.array_contents(found) != objects.array_contents(before):
            yield Change(
                place,
                place.label,
                fill,
                (found.copy() if hasattr(found, "dtype") else found[:],),
                (fill, before),
            )
    elif place.is_wholly_read:
        now = objects.items_of(found)
        if len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True)):
            yield Change(
                place, place.label, objects.replace_items, tuple(now), (objects.replace_items, *before)
            )
        return
    elif place.added:
        yield Change(
            place, place.label, objects.add_items, tuple(place.added), (objects.replace_items, *before)
        )
    if not isinstance(found, dict):
        yield from (_entry_change(place, how, key, old) for (how, key), old in place.written.items())
    else:
        yield from (
            _entry_change(place, *entry, old) for entry, old in place.written.items() if entry[0] != ITEM
        )


def _is_idle(change: Change) -> bool:
    """Whether it stores what a guard has just found there."""
    if change.function is not store:
        return False
    is_known = change.reading is not None or change.place.is_library
    return is_known and change.args[-1] is change.undo[-1]


def _is_trace_tally(change: Change, variable_tallies: list[Reading]) -> bool:
    if change.function is count:
        return change.reading in variable_tallies
    place = change.place
    is_log = (
        type(place.found) is list and place.is_in_variable and place.adds_only_literals and not place.readings
    )
    return change.function is objects.add_items and is_log


def take_back(
    surroundings: Surroundings, variable_tallies: list[Reading], holds_proxy: Callable[[Any], bool]
) -> tuple[list[Change], list[Change]]:
    """Gives the changes that it has undone, and the tallies of tracing itself, which stay."""
    undone, tallies = [], []
    for place in list(surroundings.changed_places()):
        for change in _changes_in(place):
            if _is_idle(change):
                continue
            if _is_trace_tally(change, variable_tallies):
                tallies.append(change)
            elif place.is_library and not place.is_written_by_user and not holds_proxy(change.args):
                # A library's own bookkeeping, such as a cache that it fills once, stays and is not guarded.
                for reading in (
                    [change.reading]
                    if change.reading and not place.is_wholly_read
                    else place.readings.values()
                ):
                    reading.is_guarded = False
            else:
                undone.append(change)
    for change in undone:
        function, *args = change.undo
        function(change.place.found, *args)
    return undone, tallies
