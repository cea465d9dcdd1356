"""Names for messages, printed traces and a library's header. They have no bearing on what is guarded.

An object is named by the way that first reached it, but a step may reach a weight through its optimizer
before it has run the model. So the models that the function can see are looked for at the start, and name
their own.
"""

import collections
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite._watch import objects

_DEEPEST, _MOST_ITEMS = 4, 64  # a model is near the function, and not one among the items of a dataset


def parameter_names(function: Any) -> list[str]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):
        return []
    return [name for name, each in signature.parameters.items() if each.kind < each.VAR_POSITIONAL]


def _joined(label: str, part: object) -> str:
    return f"{label}.{part}" if label else str(part)


def _neighbours(found: Any, label: str) -> Iterator[tuple[Any, str]]:
    cls = type(found)
    if cls is types.FunctionType:
        for name, cell in zip(found.__code__.co_freevars, found.__closure__ or (), strict=True):
            yield native.find(native.ATTRIBUTE, cell, "cell_contents"), name
        if not objects.is_library(found.__globals__.get("__name__")):
            yield from ((found.__globals__.get(name), name) for name in found.__code__.co_names)
    elif cls is types.MethodType:
        yield from ((found.__self__, label), (found.__func__, label))
    elif cls is functools.partial:
        yield from ((found.func, label), (found.args, _joined(label, "args")), (found.keywords, label))
    elif cls in (list, tuple, dict):
        if len(found) <= _MOST_ITEMS:
            pairs = found.items() if cls is dict else enumerate(found)
            yield from ((each, _joined(label, key)) for key, each in pairs if isinstance(key, str | int))
    elif not issubclass(cls, type | types.ModuleType | torch.Tensor | torch.optim.Optimizer):
        attributes = native.find(native.ATTRIBUTE, found, "__dict__")
        for key, each in list(attributes.items()) if isinstance(attributes, dict) else ():
            yield each, label if key == "__wrapped__" else _joined(label, key)


class Names:
    def __init__(self) -> None:
        self._names: dict[int, tuple[Any, str]] = {}  # by the object's id

    def _name_model(self, model: torch.nn.Module, label: str) -> None:
        self._names[id(model)] = model, label
        for registry in ("_parameters", "_buffers", "_modules"):
            for key, each in vars(model).get(registry, {}).items():
                if each is None or id(each) in self._names:
                    continue
                if isinstance(each, torch.nn.Module):
                    self._name_model(each, _joined(label, key))
                else:
                    self._names[id(each)] = each, _joined(label, key)

    def survey(self, function: Any, arguments: dict[str, Any]) -> None:
        pending = collections.deque([(each, name, 0) for name, each in (*arguments.items(), ("", function))])
        seen, models = set(), []
        while pending:
            found, label, depth = pending.popleft()
            if id(found) in seen or depth > _DEEPEST:
                continue
            seen.add(id(found))
            if issubclass(type(found), torch.nn.Module):
                models.append((found, label))
                continue
            if issubclass(type(found), torch.Tensor | torch.optim.Optimizer) and depth <= 1:
                self._names.setdefault(id(found), (found, label))
            pending += [(each, name, depth + 1) for each, name in _neighbours(found, label)]
        for model, label in models:
            if id(model) not in self._names:
                self._name_model(model, label)

    def choose(self, found: Any, way: str) -> str:
        if id(found) not in self._names and issubclass(type(found), torch.nn.Module):
            self._name_model(found, way)
        return (self._names[id(found)][1] if id(found) in self._names else "") or way
