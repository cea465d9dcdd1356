"""What a traced function keeps from call to call, and the keys that files have for it.

A label says only how the code happened to reach a tensor. So keys come from the modules' `state_dict()` and
the optimizers' own state, by identity, and a label names only what neither knows.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fulgurite._entry import Entry
from fulgurite._tracer import DTYPES

_MOST_BUILT_IN_BYTES = 16 << 20  # of a tensor whose value a library holds, for files that lack it
_ZERO_AT_FIRST = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer"}
_HOW_TO_RUN = {"foreach", "fused", "capturable", "differentiable"}  # these settings change no result


@dataclass
class Member:
    """An input of the function, or a tensor of its models that it does not use."""

    value: Any  # a tensor, or a number
    name: str  # in the header
    is_state: bool = True  # even if the function does not write it
    is_used: bool = True
    keys: list[str] = field(default_factory=list)  # a save writes it under each
    other_keys: list[str] = field(default_factory=list)  # a load looks for these next
    is_optional: bool = False  # if a file lacks it, it gets the value that it has now
    starts_at_zero: bool = False  # or else zeros
    is_derived: bool = False  # a buffer that is not persistent: it is saved only if the function writes it
    setting: tuple[dict[str, Any], str, int | None] | None = None  # a group, a key, and a place in a tuple

    def filing(self) -> tuple[str, bool, list[str], list[str], bool, bool, bool]:
        if_absent = self.is_optional, self.starts_at_zero
        return self.name, self.is_state, self.keys, self.other_keys, *if_absent, self.is_derived


def _can_hold(value: object) -> bool:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided and value.is_cpu
    return is_dense and value.dtype in DTYPES  # type: ignore[attr-defined]


def _published_keys(model: nn.Module, key: str) -> list[str]:
    """What else Hugging Face's files call a tensor: with or without the base model's name in front, and in
    the oldest of them with other names for a norm's weight and bias."""
    base = getattr(model, "base_model_prefix", None)
    if not base or not isinstance(base, str):
        return []
    keys = [key, key.removeprefix(f"{base}.") if hasattr(model, base) else f"{base}.{key}"]
    for now, then in (("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")):
        keys += [each.removesuffix(now) + then for each in keys if each.endswith(now)]
    return [each for each in keys if each != key]


def _settings_of(group: dict[str, Any]) -> Iterator[tuple[str, int | None, Any]]:
    for key, value in group.items():
        if key != "params" and isinstance(value, tuple | list):
            yield from ((key, place, each) for place, each in enumerate(value))
        elif key != "params":
            yield key, None, value


class State:
    def __init__(self, entry: Entry, objects: list[Any]) -> None:
        self._reached = list(zip(objects, entry.labels, strict=True))
        self._input_labels = entry.input_labels
        self.notes: dict[str, str] = {}  # the metadata that a file must agree with

        prefix = self._prefix_of_labels()
        self.members = [
            Member(
                x, label.removeprefix(prefix), index >= entry.argument_count or isinstance(x, nn.Parameter)
            )
            for index, (x, label) in enumerate(zip(entry.gather(objects), entry.input_labels, strict=True))
        ]
        self._inputs = list(self.members)
        self._by_tensor = {
            id(each.value): each for each in reversed(self.members) if isinstance(each.value, Tensor)
        }

        models = self._models()
        for model, start in models:
            self._add_model(model, start)
        self._name_the_rest(has_models=bool(models))

    def _each(self, kind: type) -> list[tuple[Any, str]]:
        found: dict[int, tuple[Any, str]] = {}
        for each, label in self._reached:
            if isinstance(each, kind):
                found.setdefault(id(each), (each, label))
        return list(found.values())

    def _outermost_modules(self) -> list[tuple[nn.Module, str]]:
        modules = self._each(nn.Module)
        inner = {id(below) for module, _ in modules for below in module.modules() if below is not module}
        return [(module, label) for module, label in modules if id(module) not in inner]

    def _prefix_of_labels(self) -> str:
        """The names in a header are labels, without the variable of the model if there is just one."""
        labels = [label for module, label in self._outermost_modules() if module.state_dict()]
        return f"{labels[0]}." if len(labels) == 1 else ""

    def _models(self) -> list[tuple[nn.Module, str]]:
        """Those that the function uses, and what their keys start with. A module without parameters, such as
        a loss with its classes' weights, does not make the one model two."""
        used = [
            (module, label)
            for module, label in self._outermost_modules()
            if any(id(x) in self._by_tensor for x in (*module.parameters(), *module.buffers()))
        ]
        main = [module for module, _ in used if list(module.parameters())] or [module for module, _ in used]
        return [(module, f"{label}." if label and main != [module] else "") for module, label in used]

    def _member_for(self, tensor: Tensor, name: str) -> Member:
        if id(tensor) not in self._by_tensor:
            self.members.append(Member(tensor.detach(), name, is_used=False))
            self._by_tensor[id(tensor)] = self.members[-1]
        return self._by_tensor[id(tensor)]

    def _add_model(self, model: nn.Module, start: str) -> None:
        own = [*model.parameters(), *model.buffers()]
        by_memory = {(x.data_ptr(), x.dtype, x.shape, x.stride()): x for x in own if _can_hold(x)}
        identities, left_out = set(map(id, own)), []
        for key, x in model.state_dict(keep_vars=True).items():
            tensor = x if _can_hold(x) else None
            if tensor is not None and id(tensor) not in identities:  # a hook may have detached or computed it
                tensor = by_memory.get((x.data_ptr(), x.dtype, x.shape, x.stride()))
            if tensor is None:
                left_out.append(start + key)
                continue
            member = self._member_for(tensor, start + key)
            member.keys.append(start + key)
            member.other_keys += [] if start else _published_keys(model, key)
            member.is_optional = bool(start) and not list(model.parameters())
        if left_out:
            warnings.warn(
                f"the state leaves out {', '.join(left_out)}: a library holds only a module's own dense "
                "parameters and buffers, in the dtypes that it has",
                stacklevel=5,
            )
        for key, buffer in model.named_buffers():  # those that are not persistent
            if (derived := self._by_tensor.get(id(buffer))) and not derived.keys:
                derived.other_keys.append(start + key)
                derived.is_derived = True

    def _name_the_rest(self, has_models: bool) -> None:
        optimizers = self._each(Optimizer)
        for optimizer, label in optimizers:
            self._add_optimizer(optimizer, "optimizer" if len(optimizers) == 1 else label)
        taken = {key for each in self.members for key in each.keys}
        for member in self._inputs:
            if member.keys or not member.is_state:
                continue
            is_small = not isinstance(member.value, Tensor) or member.value.nbytes <= _MOST_BUILT_IN_BYTES
            member.is_optional = has_models and is_small and not isinstance(member.value, nn.Parameter)
            key = member.other_keys[0] if member.other_keys else member.name
            while key in taken:
                key += "_"
            taken.add(key)
            member.keys.append(key)

    def _add_optimizer(self, optimizer: Optimizer, name: str) -> None:
        self.notes[name] = type(optimizer).__name__
        for number, group in enumerate(optimizer.param_groups):
            self._add_settings(optimizer, number, f"{name}.param_groups.{number}")
            for place, parameter in enumerate(group["params"]):
                owner = self._by_tensor.get(id(parameter))
                key = (owner.keys or [owner.name])[0] if owner else f"{name}.state.{number}.{place}"
                for kind, state in optimizer.state.get(parameter, {}).items():
                    if _can_hold(state):
                        member = self._member_for(state, f"{key}.{kind}")
                        member.keys.append(f"{key}.{kind}")
                        member.other_keys.append(f"{name}.state.{key}.{kind}")  # as in a checkpoint from C
                        member.is_optional = member.starts_at_zero = kind in _ZERO_AT_FIRST

    def _add_settings(self, optimizer: Optimizer, number: int, start: str) -> None:
        group, fixed = optimizer.param_groups[number], {}
        labels = [label for each, label in self._reached if each is group]
        labels += [f"{label}.param_groups.{number}" for each, label in self._reached if each is optimizer]
        inputs = dict(zip(self._input_labels, self._inputs, strict=True))
        for key, place, value in _settings_of(group):
            path = key if place is None else f"{key}.{place}"
            member = next((inputs[f"{each}.{path}"] for each in labels if f"{each}.{path}" in inputs), None)
            member = self._by_tensor.get(id(value)) if isinstance(value, Tensor) else member
            if member:
                member.keys.append(f"{start}.{path}")
                member.other_keys += (
                    [f"{start}.beta{place + 1}"] if key == "betas" and place is not None else []
                )
                member.is_optional, member.setting = True, (group, key, place)
            elif key in optimizer.defaults.keys() - _HOW_TO_RUN and isinstance(value, int | float):
                fixed[path] = float(value)
        self.notes[f"{start}.compiled_for"] = json.dumps(fixed, sort_keys=True)
