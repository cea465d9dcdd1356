"""What Python's operations read and write: attributes, items, and the contents that C code looks at.

An operation that runs a Python method, such as a property or a `__getitem__`, needs nothing here but a guard
on which method that is, since the method's own instructions are observed in turn.
"""

import collections
import functools
import io
import operator
import types
from collections.abc import Hashable, Iterator
from typing import Any, Protocol

import torch

from fulgurite import _native as native
from fulgurite._native import ATTRIBUTE, CALL_WITH, INHERITED, ITEM, MISSING, REFERENT
from fulgurite._proxy import Proxy
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Place, Reading, Surroundings

_C_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_ARRAY_LAYOUT = ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes")


class Verdicts(Protocol):
    def refuse_draw(self, source: str) -> None: ...
    def cannot_repeat(self, action: str, has_effect: bool = True) -> None: ...


def _is_hashable(key: object) -> bool:
    return (
        all(map(_is_hashable, key))
        if type(key) is tuple
        else isinstance(key, Hashable) and type(key) is not slice
    )


def _is_plain_index(key: object) -> bool:
    parts = (key.start, key.stop, key.step) if type(key) is slice else key if type(key) is tuple else ()
    return all(map(_is_plain_index, parts)) if parts else objects.is_value(type(key))


class Accesses:
    def __init__(self, surroundings: Surroundings, verdicts: Verdicts) -> None:
        self.surroundings, self.verdicts = surroundings, verdicts
        self._parts: dict[tuple[int, str], Any] = {}

    def resolve(self, found: Any) -> Any:
        """What a weak proxy stands for."""
        if type(found) not in objects.WEAK_PROXIES:
            return found
        place = self.surroundings.place(found)
        return self.surroundings.read(place, REFERENT, None) if place else native.find(REFERENT, found, None)

    def _read(self, place: Place, how: int, key: Any, is_augmented: bool) -> Reading | None:
        if is_augmented:
            return self.surroundings.read_to_count(place, how, key)
        self.surroundings.read(place, how, key)
        return None

    # Attributes.

    def load_attribute(self, owner: Any, name: str, is_augmented: bool = False) -> Reading | None:
        """Gives the reading, if it may be only that of a tally."""
        surroundings, owner = self.surroundings, self.resolve(owner)
        cls = type(owner)
        if cls is super:
            self.load_from_super(owner.__thisclass__, owner.__self__, name)
            return None
        if issubclass(cls, type):
            return self._load_from_class(owner, name, is_augmented)
        if issubclass(cls, types.ModuleType):
            surroundings.hold(owner, owner.__name__)
        member = surroundings.inherited(torch.Tensor if cls.__module__ == Proxy.__module__ else cls, name)
        place = surroundings.place(owner)
        is_tensor = issubclass(cls, torch.Tensor)  # whose own methods and properties all reach the dispatcher
        if place is None or type(member) is property or (is_tensor and type(member) in _C_METHODS):
            return None
        if name == "__dict__":
            surroundings.attributes(place)
        elif type(member) in _C_DESCRIPTORS:
            if objects.is_array(owner) and name not in _ARRAY_LAYOUT:
                surroundings.read_all(place)
            elif not is_tensor or type(member) is types.MemberDescriptorType:
                return self._read(place, ATTRIBUTE, name, is_augmented)
        elif attributes := surroundings.attributes(place):
            if name in attributes.found:
                return self._read(attributes, ITEM, name, is_augmented)
            surroundings.read(attributes, ITEM, name)
            if member is MISSING:
                surroundings.inherited(cls, "__getattr__")
        return None

    def _load_from_class(self, cls: type, name: str, is_augmented: bool) -> Reading | None:
        surroundings = self.surroundings
        if name == "__dict__" and surroundings.is_user_running:
            for each in vars(cls):
                surroundings.inherited(cls, each)
        if is_augmented and name in vars(cls) and (place := surroundings.hold(cls, cls.__name__)):
            return surroundings.read_to_count(place, INHERITED, name)
        if surroundings.inherited(cls, name) is MISSING:
            surroundings.inherited(type(cls), name)
        return None

    def load_from_super(self, after: type, instance: Any, name: str) -> None:
        order = (
            instance if isinstance(instance, type) and after in instance.__mro__ else type(instance)
        ).__mro__
        for base in order[order.index(after) + 1 :] if after in order else ():
            self.surroundings.inherited(base, name)
            if name in vars(base):
                break

    def store_attribute(self, owner: Any, name: str, hook: str | None = "__setattr__") -> None:
        """Or a deletion. `hook` is None if the store goes past the class's own method for it."""
        surroundings, owner = self.surroundings, self.resolve(owner)
        cls = type(owner)
        if issubclass(cls, type) and not objects.is_fixed(owner):
            surroundings.hold(owner, owner.__name__)
        place = surroundings.place(owner)
        if place is None or (hook and isinstance(surroundings.inherited(cls, hook), types.FunctionType)):
            return
        member = surroundings.inherited(cls, name)
        if issubclass(cls, type):
            surroundings.write(place, INHERITED, name)
        elif objects.is_array(owner):
            self.verdicts.cannot_repeat(f"changes the layout of `{place.label}`")
        elif type(member) in _C_DESCRIPTORS:
            if not issubclass(cls, torch.Tensor) or type(member) is types.MemberDescriptorType:
                surroundings.write(place, ATTRIBUTE, name)
        elif not hasattr(type(member), "__set__") and (attributes := surroundings.attributes(place)):
            surroundings.write(attributes, ITEM, name)

    # Items. `hook` is None for a call of the built-in container's own method.

    def _container(self, container: Any, hook: str | None) -> Place | None:
        """Its place, if it is known and the operation is a built-in one."""
        container = self.resolve(container)
        if hook and isinstance(self.surroundings.inherited(type(container), hook), types.FunctionType):
            return None
        return self.surroundings.place(container)

    def _expose_key(self, container: Any, key: Any) -> None:
        if not issubclass(type(container), torch.Tensor):  # the dispatcher makes an input of an array
            self.expose(key)

    def load_item(
        self, container: Any, key: Any, hook: str | None = "__getitem__", is_augmented: bool = False
    ) -> Reading | None:
        surroundings, place = self.surroundings, self._container(container, hook)
        self._expose_key(container, key)
        if place is None or issubclass(type(place.found), torch.Tensor | tuple | type):
            return None
        found = place.found
        if isinstance(found, dict) and _is_hashable(key):
            surroundings.pin(key)
            reading = self._read(place, ITEM, key, is_augmented)
            if isinstance(found, collections.defaultdict) and not dict.__contains__(found, key):
                surroundings.read(place, ATTRIBUTE, "default_factory")
                surroundings.write(place, ITEM, key)
            return reading
        if (
            isinstance(found, objects.SEQUENCES)
            and type(key) is int
            and not place.added
            and not place.is_wholly_read
        ):
            return self._read(place, ITEM, key % len(found) if place.written else key, is_augmented)
        self.open(place)
        return None

    def array_part(self, container: Any, key: Any) -> tuple[Place, Any] | None:
        """How to take a part of a known NumPy array that is otherwise unread, which may be a whole
        dataset."""
        place = self.surroundings.place(container)
        if not place or place.is_wholly_read or not objects.is_array(container) or not _is_plain_index(key):
            return None
        return place, self._parts.setdefault((id(container), repr(key)), operator.itemgetter(key))

    def read_array_part(self, place: Place, take: Any, part: Any) -> None:
        self.surroundings.adopt(place, CALL_WITH, take, part)

    def store_item(self, container: Any, key: Any, hook: str | None = "__setitem__") -> None:
        surroundings, place = self.surroundings, self._container(container, hook)
        self._expose_key(container, key)
        if place is None or issubclass(type(place.found), torch.Tensor):
            return
        found = place.found
        if isinstance(found, dict) and _is_hashable(key):
            surroundings.pin(key)
            if hook == "__delitem__":  # which fails if the key is absent, and changes the order if it returns
                surroundings.read(place, ITEM, key)
            surroundings.write(place, ITEM, key)
        elif (
            type(found) is list
            and hook == "__setitem__"
            and type(key) is int
            and -len(found) <= key < len(found)
        ):
            if not place.written:
                surroundings.read_length(place)
            if place.added or (key < 0 and (ITEM, key) in place.readings):
                surroundings.change(place)
            else:
                surroundings.write(place, ITEM, key % len(found))
        else:
            self.change(place)

    def contains(self, container: Any, key: Any, hook: str | None = "__contains__") -> None:
        place = self._container(container, hook)
        self.surroundings.pin(key) if place and isinstance(place.found, dict | set | frozenset) else None
        self.expose(key)
        if place and isinstance(place.found, dict) and _is_hashable(key):
            self.surroundings.read(place, ITEM, key)
        elif place or not isinstance(container, dict | set):
            self.expose(container)

    def measure(self, container: Any, only_whether_empty: bool = False) -> None:
        place = self._container(container, "__len__")
        if place and isinstance(place.found, objects.CONTAINERS):
            self.surroundings.read_length(place, only_whether_empty)
        elif place and objects.is_array(place.found) and not only_whether_empty:
            self.surroundings.read(place, native.ITEM_COUNT, None)
        elif place and (objects.is_array(place.found) or hasattr(type(place.found), "__len__")):
            self.open(place)

    def change(self, place: Place) -> None:
        self.open(place)
        if place.is_wholly_read:
            self.surroundings.change(place)

    # What C code is handed.

    def open(self, place: Place) -> None:
        """C code is about to look at what a known object holds."""
        found, cls = place.found, type(place.found)
        if issubclass(cls, objects.CONTAINERS) or objects.is_array(found):
            self.surroundings.read_all(place)
        elif issubclass(cls, types.SimpleNamespace):
            self.read_attributes(place)
        elif not objects.has_hidden_state(cls) or issubclass(cls, torch.Tensor | type | types.ModuleType):
            pass
        elif objects.is_random_generator(found):
            owner = "NumPy" if "numpy" in cls.__module__ else "Python"
            self.verdicts.refuse_draw(f"{owner}'s random numbers" if place.is_library else f"`{place.label}`")
        elif issubclass(cls, Iterator) and not issubclass(cls, io.IOBase) and not place.is_library:
            self.verdicts.refuse_draw(f"`{place.label}`")
        elif cls is memoryview:
            self.verdicts.cannot_repeat(f"reads the memory of `{place.label}`")

    def read_attributes(self, place: Place) -> list[Any]:
        """All of them, which it gives."""
        found = [self.surroundings.read(place, ATTRIBUTE, name) for name in slots_of(type(place.found))]
        if attributes := self.surroundings.attributes(place):
            self.surroundings.read_all(attributes)
            found += attributes.found.values()
        return found

    def iterate(self, container: Any) -> None:
        """C code is about to take a container's items, but not to look into them."""
        place = self._container(container, "__iter__")
        if place and not objects.is_python_method(type(place.found), "__next__"):
            self.open(place)

    def expose(self, given: Any, with_attributes: bool = False) -> bool:
        """C code is about to get an object, and may look at the items in it to any depth. Says whether a
        tensor is among them."""
        pending, seen, has_tensor = [given], set(), False
        while pending:
            if objects.is_value(cls := type(each := pending.pop())):
                continue
            if issubclass(cls, torch.Tensor):
                has_tensor = True
                continue
            if cls in objects.WEAK_PROXIES:
                pending.append(self.resolve(each))
                continue
            if id(each) in seen:
                continue
            seen.add(id(each))
            if place := self.surroundings.place(each):
                self.open(place)
            if issubclass(cls, dict):
                pending += dict.values(each)
            elif issubclass(cls, (tuple, frozenset, *objects.CONTAINERS)):
                pending += objects.items_of(each)
            elif cls in (types.BuiltinMethodType, types.MethodWrapperType):  # as in `map(out.append, ...)`
                pending += [each.__self__] * isinstance(each.__self__, objects.CONTAINERS)
            elif cls is functools.partial and type(each.func) is not types.FunctionType:
                pending += [each.func, each.args]
            elif issubclass(cls, objects.DICT_VIEWS):
                pending.append(objects.viewed_dict(each))
            elif (with_attributes or cls is types.SimpleNamespace) and not issubclass(
                cls, type | types.ModuleType
            ):
                pending += self.read_attributes(place) if place else getattr(each, "__dict__", {}).values()
        return has_tensor


@objects.for_each_class
def slots_of(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))
