"""What a call must do in Python once its code has run: build the result, and repeat the function's stores.

Each is planned as a maker, a function of the objects that the guards found and of the program's results.
"""

import collections
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fulgurite._guards import GuardList
from fulgurite._native import MISSING, TraceError
from fulgurite._surroundings import Kind, Shelf, Surroundings, has_attributes, slots_of
from fulgurite._tracer import Proxy

Maker = Callable[[list[Any], list[torch.Tensor]], Any]


def _attributes(found: Any) -> dict[str, Any]:
    if isinstance(found, type | types.ModuleType | types.FunctionType) or not has_attributes(found):
        return {}
    slots = {name: getattr(found, name) for name in slots_of(type(found)) if hasattr(found, name)}
    return getattr(found, "__dict__", {}) | slots


def _items(found: Any) -> list[Any]:
    if isinstance(found, dict):
        return list(found.values())
    return list(found) if isinstance(found, list | tuple | collections.deque) else []


def _blank(model: Any) -> Callable[[], Any]:
    """Makes empty objects of the model's class, without running its __init__."""
    cls: Any = type(model)
    if isinstance(model, collections.defaultdict):
        factory = model.default_factory
        return lambda: cls(factory)
    if isinstance(model, collections.deque):
        limit = model.maxlen
        return lambda: cls((), limit)
    return lambda: cls.__new__(cls)


def _put(target: Any, key: Any, value: Any) -> None:
    """Stores an item, past any method of a subclass: that ran while tracing."""
    (collections.OrderedDict if isinstance(target, collections.OrderedDict) else dict).__setitem__(
        target, key, value
    )


def _store(kind: Kind, owner: Any, key: Any, value: Any) -> None:
    """MISSING deletes. The key of a sequence is the position from which `value` replaces its items."""
    if kind is Kind.ITEMS and not isinstance(owner, dict):
        while key is not None and len(owner) > key:
            owner.pop()
        owner.extend(value)
    elif kind in (Kind.SLOTS, Kind.FIELDS) or isinstance(owner, type):
        base: Any = type if isinstance(owner, type) else object
        base.__delattr__(owner, key) if value is MISSING else base.__setattr__(owner, key, value)
    elif value is MISSING:
        (vars(owner) if kind is Kind.ATTRIBUTES else owner).pop(key, None)
    else:
        _put(vars(owner) if kind is Kind.ATTRIBUTES else owner, key, value)


@dataclass
class Change:
    """One store that the function made while it was traced."""

    shelf: Shelf
    key: Any
    old: Any
    new: Any
    holds_proxy: bool = False

    def label(self) -> str:
        return self.shelf.label if self.key is None else self.shelf.label_of(self.key)

    def undo(self) -> None:
        _store(self.shelf.kind, self.shelf.owner, 0 if self.key is None else self.key, self.old)


def _changes_in(shelf: Shelf) -> Iterator[Change]:
    before, now = shelf.before, shelf.now()
    keys = [key for key in now | before if before.get(key, MISSING) is not now.get(key, MISSING)]
    if keys and shelf.kind is Kind.ITEMS and not isinstance(shelf.owner, dict):
        kept = len(before) if min(keys) >= len(before) else 0
        yield Change(
            shelf, None if kept == len(before) else 0, list(before.values()), list(now.values())[kept:]
        )
    elif not isinstance(shelf.owner, tuple):
        yield from (Change(shelf, key, before.get(key, MISSING), now.get(key, MISSING)) for key in keys)


def holds_proxy(found: Any, surroundings: Surroundings) -> bool:
    """Whether an object that the function made leads to a traced tensor."""
    pending, seen = [found], set()
    while pending:
        each = pending.pop()
        if isinstance(each, Proxy):
            return True
        if id(each) not in seen and id(each) not in surroundings.places:
            seen.add(id(each))
            pending += [*_items(each), *_attributes(each).values()]
    return False


def _is_tally(shelf: Shelf, key: Any, surroundings: Surroundings) -> bool:
    """Whether the way to an entry passes a name that is only counted up or appended to."""
    while surroundings.roles(shelf, key) != {"tally"}:
        place = surroundings.places.get(id(shelf.owner))
        if not place or not place.parent:
            return False
        shelf, key = place.parent
    return True


def take_back_changes(surroundings: Surroundings) -> list[Change]:
    """Undoes the function's stores, which each call is to make instead. Tallies stay, as a print does."""
    changes = []
    for shelf in surroundings.shelves():
        if shelf.kind is Kind.FIELDS and not isinstance(shelf.owner, types.CellType):
            continue
        for change in _changes_in(shelf):
            change.holds_proxy = holds_proxy(change.new, surroundings)
            is_named = surroundings.roles(shelf, change.key)
            if change.holds_proxy or (is_named and not _is_tally(shelf, change.key, surroundings)):
                changes.append(change)
    for change in changes:
        change.undo()
    return changes


class Planner:
    def __init__(self, surroundings: Surroundings, guards: GuardList) -> None:
        self.results: list[Proxy] = []
        self._surroundings, self._guards = surroundings, guards
        self._indices: dict[int, int] = {}  # of results, by the proxy's id
        self._entered: set[int] = set()

    def has(self, proxy: Proxy) -> bool:
        return id(proxy) in self._indices

    def result(self, proxy: Proxy) -> int:
        if not self.has(proxy):
            self._indices[id(proxy)] = len(self.results)
            self.results.append(proxy)
        return self._indices[id(proxy)]

    def value(self, found: Any) -> Maker:
        if isinstance(found, Proxy):
            index = self.result(found)
            return lambda objects, results: results[index]
        place = self._surroundings.places.get(id(found))
        if place and place.shelves:
            position = self._guards.position(found)
            return lambda objects, results: objects[position]
        if type(found) not in (list, dict, tuple) and not holds_proxy(found, self._surroundings):
            return lambda objects, results: found
        if id(found) in self._entered:
            raise TraceError(f"a {type(found).__name__} that holds itself cannot leave a compiled function")
        self._entered.add(id(found))
        maker = self._tuple(found) if isinstance(found, tuple) else self._object(found)
        self._entered.remove(id(found))
        return maker

    def _tuple(self, found: Any) -> Maker:
        items, make = [self.value(item) for item in found], getattr(type(found), "_make", type(found))
        return lambda objects, results: make([item(objects, results) for item in items])

    def _object(self, found: Any) -> Maker:
        blank, keys = _blank(found), list(found) if isinstance(found, dict) else None
        items = [self.value(item) for item in _items(found)]
        attributes = {name: self.value(item) for name, item in _attributes(found).items()}

        def make(objects: list[Any], results: list[torch.Tensor]) -> Any:
            made = blank()
            for index, item in enumerate(items):
                made.append(item(objects, results)) if keys is None else _put(
                    made, keys[index], item(objects, results)
                )
            for name, item in attributes.items():
                object.__setattr__(made, name, item(objects, results))
            return made

        return make

    def change(self, change: Change) -> Maker:
        shelf = change.shelf
        owner = self._guards.position(shelf.owner)
        kind, key, new = shelf.kind, self.value(change.key), self.value(change.new)
        return lambda objects, results: _store(
            kind, objects[owner], key(objects, results), new(objects, results)
        )

    def call(self, function: Callable[..., object], args: tuple[Any, ...]) -> Maker:
        makers = [self.value(each) for each in args]
        return lambda objects, results: function(*[each(objects, results) for each in makers])
