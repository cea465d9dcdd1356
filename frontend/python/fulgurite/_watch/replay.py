"""Writes the Python that runs after a call's compiled code: it builds the result, and repeats the stores.

The code is a function of `objects`, which the guards found, and `results`, the program's tensors. What the
traced function made is made anew, with the same sharing among its parts.
"""

import collections
import copy
import functools
import gc
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from fulgurite._native import ATTRIBUTE, MISSING, find
from fulgurite._private import is_parameter_mark
from fulgurite._proxy import Proxy, Unsupported, users_class
from fulgurite._values.deferred import Deferred, Variable, has_deferred, is_deferred, lineage
from fulgurite._watch import objects
from fulgurite._watch.accesses import slots_of
from fulgurite._watch.guards import GuardList
from fulgurite._watch.surroundings import Surroundings

Replay = Callable[[list[Any], list[torch.Tensor]], Any]

_SHARED = (type, types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, types.CodeType)


def _attributes(found: Any) -> dict[str, Any]:
    slots = () if isinstance(found, Proxy) else slots_of(type(found))
    held = {name: find(ATTRIBUTE, found, name) for name in slots}
    own = find(ATTRIBUTE, found, "__dict__")
    return {name: each for name, each in held.items() if each is not MISSING} | (
        own if isinstance(own, dict) else {}
    )


def _parts(found: Any) -> Iterable[Any]:
    if is_deferred(found):
        return found.args
    if isinstance(found, types.FunctionType):
        return found.__closure__, found.__defaults__, found.__kwdefaults__
    return () if isinstance(found, _SHARED) else gc.get_referents(found)


def proxies_in(found: Any, surroundings: Surroundings) -> list[Proxy]:
    """The traced tensors to which an object that the function made leads."""
    pending, seen, proxies = [found], {}, []
    while pending:
        each = pending.pop()
        if id(each) not in seen and not surroundings.place(each) and not objects.is_value(type(each)):
            seen[id(each)] = each
            if isinstance(each, Proxy):
                proxies.append(each)
            elif not isinstance(each, types.FrameType | torch.Tensor | Variable):
                pending += _parts(each)
    return proxies


def _is_furniture(found: Any) -> bool:
    """Whether it is of the standard library's, and holds no data of the user's: a logger or a path, say."""
    module = type(found).__module__
    is_record = isinstance(found, (*objects.CONTAINERS, types.SimpleNamespace, types.CellType, BaseException))
    return objects.is_standard(module) and not is_record and module not in ("collections", "argparse")


def _blank(cls: Any, *args: Any) -> Any:
    """An empty object of a class, made without running any Python of the class's own."""
    base = objects.base_in_c(cls)
    made = base.__new__(cls)
    if args:
        base.__init__(made, *args)
    return made


def _set_attributes(target: Any, *names_and_values: Any) -> None:
    slots = slots_of(type(target))
    for name, value in zip(names_and_values[::2], names_and_values[1::2], strict=True):
        if name in slots:
            object.__setattr__(target, name, value)
        else:
            find(ATTRIBUTE, target, "__dict__")[name] = value


def _function(model: types.FunctionType, closure: Any, defaults: Any, keyword_defaults: Any) -> Any:
    made = types.FunctionType(model.__code__, model.__globals__, model.__name__, defaults, closure)
    made.__kwdefaults__, made.__qualname__, made.__doc__ = keyword_defaults, model.__qualname__, model.__doc__
    return made


class Planner:
    """Each method that takes an object gives an expression for what stands for it in a call."""

    def __init__(
        self,
        surroundings: Surroundings,
        guards: GuardList,
        identify: Callable[[Proxy], Proxy],
        admit: Callable[[Any], str | None],
    ) -> None:
        """`identify` gives the proxy that a tensor has come to stand for. `admit` is asked about each object
        that the function made, and may give the expression for it."""
        self.parameters: set[int] = set()  # the results that are Parameters
        self.results: list[Proxy] = []
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self._surroundings, self._guards, self._identify, self._admit = surroundings, guards, identify, admit
        self._indices: dict[int, int] = {}  # of results, by the proxy's id
        self._names: dict[int, tuple[Any, str]] = {}  # by the object's id

    def has(self, proxy: Proxy) -> bool:
        return id(proxy) in self._indices

    def result(self, proxy: Proxy) -> int:
        if not self.has(proxy):
            self._indices[id(proxy)] = len(self.results)
            self.results.append(proxy)
        return self._indices[id(proxy)]

    def constant(self, found: Any) -> str:
        self.constants.append(found)
        return f"constant{len(self.constants) - 1}"

    def assign(self, function: Any, *expressions: str) -> str:
        """Adds a call, and gives the variable that holds its result."""
        name = f"made{len(self.lines)}"
        self.lines.append(f"{name} = {self.constant(function)}({', '.join(expressions)})")
        return name

    def call(self, function: Any, *args: Any) -> str:
        return self.assign(function, *map(self.value, args))

    def bind(self, found: Any, expression: str) -> str:
        self._names[id(found)] = found, expression
        return expression

    def finish(self, returned: str) -> tuple[Replay, str]:
        """The function, and its source."""
        source = "\n    ".join(["def replay(objects, results):", *self.lines, f"return {returned}"])
        namespace = {f"constant{index}": each for index, each in enumerate(self.constants)}
        namespace["__name__"] = __name__
        exec(compile(source, "<fulgurite's replay>", "exec"), namespace)
        return namespace["replay"], source

    def value(self, found: Any) -> str:
        if id(found) in self._names:
            return self._names[id(found)][1]
        if type(found) is slice and has_deferred(found):
            return self.call(slice, found.start, found.stop, found.step)
        if type(found) is torch.Size and has_deferred(found):
            return self.call(torch.Size, tuple(found))
        if found is MISSING or objects.is_value(type(found)) or isinstance(found, _SHARED):
            return self.constant(found)
        if self._surroundings.place(found):
            return f"objects[{self._guards.position(found)}]"
        if is_deferred(found):
            return self._deferred(found)
        if type(found) is Variable:
            return f"objects[{self._guards.position_of(found.reading)}]"
        if admitted := self._admit(found):
            return self.bind(found, admitted)
        if isinstance(found, Proxy):
            return self._tensor(found)
        if isinstance(found, tuple | frozenset):
            return self._immutable(found)
        if isinstance(found, (types.FunctionType, *objects.FIELDS, *objects.DICT_VIEWS)):
            return self._callable(found)
        if objects.is_array(found) or objects.is_random_generator(found):
            return self.bind(found, self.assign(copy.deepcopy, self.constant(copy.deepcopy(found))))
        if objects.has_hidden_state(type(found)) or isinstance(found, (*objects.WEAK_PROXIES, weakref.ref)):
            return self._opaque(found)
        if _is_furniture(found) and not proxies_in(found, self._surroundings):
            return self.constant(found)
        return self._mutable(found)

    def _deferred(self, found: Deferred) -> str:
        for each in lineage(found, lambda each: id(each) in self._names):
            is_value = each.value is not MISSING and not objects.is_array(each.value)
            if is_value or each.is_size:
                self.bind(each, self.value(each.value) if is_value else str(self._admit(each)))
            else:
                self.bind(each, self.call(each.function, *each.args))
        return self._names[id(found)][1]

    def _with_attributes(self, found: Any, name: str) -> str:
        self.bind(found, name)
        if attributes := _attributes(found):
            self.assign(
                _set_attributes, name, *[self.value(each) for pair in attributes.items() for each in pair]
            )
        return name

    def _tensor(self, found: Proxy) -> str:
        index, cls = self.result(self._identify(found)), users_class(found)
        name = f"results[{index}]"
        if cls is torch.nn.Parameter or (not cls and getattr(found, is_parameter_mark, False)):
            self.parameters.add(index)
        elif cls:
            name = self.assign(torch.Tensor.as_subclass, name, self.constant(cls))
        return self._with_attributes(found, name)

    def _immutable(self, found: Any) -> str:
        items, cls = f"({''.join(f'{self.value(item)}, ' for item in objects.items_of(found))})", type(found)
        if id(found) in self._names:  # one of its items holds it
            return self._names[id(found)][1]
        if cls is tuple:
            return items
        is_in_c = objects.base_in_c(cls) is cls
        base: Any = tuple if isinstance(found, tuple) else frozenset
        made = self.assign(cls, items) if is_in_c else self.assign(base.__new__, self.constant(cls), items)
        return self._with_attributes(found, made)

    def _callable(self, found: Any) -> str:
        cls = type(found)
        if cls is types.FunctionType:
            made = self.assign(_function, self.constant(found), *map(self.value, _parts(found)))
        elif cls is types.MethodType:
            return self.call(cls, found.__func__, found.__self__)
        elif cls is functools.partial:
            spread = f"*{self.value(found.args)}", f"**{self.value(found.keywords)}"
            made = self.assign(cls, self.value(found.func), *spread)
        elif cls in objects.DICT_VIEWS[1:]:
            return self.call(getattr(dict, cls.__name__.removeprefix("dict_")), objects.viewed_dict(found))
        else:
            return self._opaque(found)
        return self._with_attributes(found, made)

    def _opaque(self, found: Any) -> str:
        """What cannot be made anew is shared by all calls, if nothing can change it."""
        if isinstance(found, Iterator) or proxies_in(found, self._surroundings):
            raise Unsupported(
                f"a {type(found).__name__} cannot leave a compiled function, since each call would need its "
                "own. Return a list, or the tensors themselves"
            )
        return self.constant(found)

    def _mutable(self, found: Any) -> str:
        cls = type(found)
        if cls is types.CellType:
            name = self.bind(found, self.assign(cls))
            if (contents := find(ATTRIBUTE, found, "cell_contents")) is not MISSING:
                self.assign(setattr, name, '"cell_contents"', self.value(contents))
            return name
        args: tuple[Any, ...] = ()
        if isinstance(found, collections.defaultdict):
            args = (found.default_factory,)
        elif isinstance(found, collections.deque):
            args = (), found.maxlen
        elif isinstance(found, BaseException):
            args = found.args
        name = self.bind(found, self.assign(cls) if cls in (list, dict) else self.call(_blank, cls, *args))
        if isinstance(found, dict):
            for key, item in objects.items_of(found).items():
                stored = self.value(key), self.value(item)
                if cls is dict:
                    self.lines.append("{}[{}] = {}".format(name, *stored))
                else:
                    self.assign(objects.put_item, name, *stored)
        elif isinstance(found, objects.CONTAINERS) and (
            items := list(map(self.value, objects.items_of(found)))
        ):
            if cls is list:
                self.lines.append(f"{name} += {', '.join(items)},")
            else:
                self.assign(objects.add_items, name, *items)
        return self._with_attributes(found, name)
