"""Which sizes get names, from one trace of a function to the next. frontend/jit/naming.h chooses among those
of its tensors; this tells it what the user has declared, and decides about counts that depend on data."""

import keyword
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private


class Declared(NamedTuple):
    """`jit`'s options of the same names."""

    sizes: dict[str, dict[int, str]]
    at_most: dict[str, int]

    @staticmethod
    def checked(
        sizes: Mapping[str, Mapping[int, str]] | None, at_most: Mapping[str, int] | None
    ) -> "Declared":
        if not all(isinstance(dims, Mapping) for dims in (sizes or {}).values()):
            raise TypeError('`sizes` must be like {"x": {0: "batch", 1: "length"}}')
        made = Declared({label: dict(dims) for label, dims in (sizes or {}).items()}, dict(at_most or {}))
        names = [name for dims in made.sizes.values() for name in dims.values()]
        for name in names:
            if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or keyword.iskeyword(
                name
            ):
                raise ValueError(f'a size must have a name such as "batch", not {name!r}')
        for name, bound in made.at_most.items():
            if name not in names:
                raise ValueError(f"`at_most` has a bound for `{name}`, which `sizes` does not name")
            if type(bound) is not int or not 0 < bound < native.UNBOUNDED:
                raise ValueError(f"the bound of `{name}` must be an int above 0, not {bound!r}")
        return made


NOTHING_DECLARED = Declared({}, {})


class Naming:
    def __init__(self, declared: Declared = NOTHING_DECLARED, policy: int = native.NAME_NOTHING) -> None:
        self.memory, self.declared, self.policy = native.SizeMemory(), declared, policy
        self.has_named = False  # in some trace that was kept
        self.have_counts_changed = False
        self.may_measure = self._could_measure = policy == native.NAME_WHAT_CHANGES

    def give_up(self) -> None:
        self.policy, self.has_named, self._could_measure = native.NAME_NOTHING, False, False

    def begin_call(self) -> None:
        self.memory.begin_call(self.policy)
        self.may_measure = self._could_measure

    def declare(self, label: str, name: str, tensor: Tensor) -> bool:
        """Comes before a tensor is made an input with that name. Says whether its sizes may be named. A
        weight whose size differs is of another model, which is better served by code of its own."""
        declared = self.declared.sizes.get(label, {})
        for dim, size_name in declared.items():
            self.memory.declare(name, dim, size_name, self.declared.at_most.get(size_name, 0))
        marked = _private.dims_marked_dynamic(tensor) if self.policy == native.NAME_WHAT_CHANGES else {}
        for dim, at_most in marked.items():
            self.memory.expect_change(name, tensor.dim(), dim, at_most)
        return bool(declared or marked) or not (label == "constant" or isinstance(tensor, torch.nn.Parameter))

    def learn(self, has_measured: bool) -> bool:
        """After a trace has failed: whether one with fewer names may succeed."""
        if has_measured and self.may_measure and not self.memory.blames_inputs():
            self.may_measure = False
            return True
        return self.memory.learn()

    def succeed(self, has_named: bool) -> None:
        self.memory.succeed()
        self.has_named |= has_named
        self._could_measure = self.may_measure
