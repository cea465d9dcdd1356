"""`.data`, by which a program changes a tensor without autograd's knowing.

Assigning to it gives the tensor other memory and leaves its history. A write through it changes the elements
and leaves the version. Either way a backward that is still to come reads the new elements, as PyTorch's does.
"""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fulgurite._constants import tensors_in
from fulgurite._proxy import Proxy, Unsupported
from fulgurite._tracer import Tracer, Value


@dataclass
class Binding:
    """A tensor whose `data` has been replaced."""

    owner: Proxy  # which has its history
    elements: Proxy
    joined: Proxy | None = None  # a copy of the elements with that history, which ops read in grad mode
    writes: int = 0  # to the elements, when that was made


class Data:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.bindings: dict[int, Binding] = {}  # by the owner's id
        self.unversioned_writes: collections.Counter[int] = collections.Counter()  # by memory

        # By the id of what `.data` gave, or of a view of that: the proxy, its owner, and what it is all of.
        self._aliases: dict[int, tuple[Proxy, Proxy, Proxy | None]] = {}
        self._readers: dict[int, list[Proxy]] = {}  # by the owner's id: every proxy that has stood for it

    @property
    def is_in_use(self) -> bool:
        return bool(self._aliases or self.bindings)

    def elements(self, owner: Proxy) -> Proxy:
        return self.bindings[id(owner)].elements if id(owner) in self.bindings else owner

    def readable(self, owner: Proxy) -> Proxy:
        binding = self.bindings.get(id(owner))
        if binding is None:
            return owner
        state = self.tracer.state(owner)
        if not (state.requires_grad and torch.is_grad_enabled()):
            return binding.elements
        if binding.joined is None or binding.writes != state.writes:
            binding.joined = self.tracer.record("graft", Value(binding.elements), Value(owner), None)
            binding.writes = state.writes
            self._readers.setdefault(id(owner), [owner]).append(binding.joined)
        return binding.joined

    @contextlib.contextmanager
    def _unnoticed(self, owner: Proxy, has_other_memory: bool) -> Iterator[None]:
        """Around a change to a tensor that an earlier op may have kept for its backward."""
        tracer = self.tracer
        with torch.enable_grad():
            earlier = [
                tracer.record("stand_in", Value(each)) for each in self._readers.get(id(owner), [owner])
            ]
        yield
        with torch.enable_grad():
            later = self.readable(owner)
            for each in earlier:
                if (each.shape, each.dtype) == (later.shape, later.dtype):
                    tracer.record("supersede", Value(each), Value(later), has_other_memory)

    def get(self, tensor: Tensor) -> Proxy:
        owner = self.tracer.identify(tensor)
        whole = self.elements(owner)
        alias: Proxy = self.tracer.record("detach", Value(whole))
        if not self.tracer.graph.is_rehearsing:  # a rehearsal cannot write, and must keep no tensor
            self._aliases[id(alias)] = alias, owner, whole
        return alias

    def set(self, tensor: Tensor, data: Tensor) -> None:
        tracer = self.tracer
        tracer.graph.note_effect()
        owner, given = tracer.identify(tensor), tracer.identify(data)
        if (given.shape, given.dtype) != (owner.shape, owner.dtype) and tracer.state(owner).requires_grad:
            raise Unsupported("the `data` of a tensor that requires grad must keep its shape and dtype")
        whole = self._aliases[id(given)][2] if id(given) in self._aliases else None
        if whole is self.elements(owner):  # as in `weight.data *= mask`
            return
        elements = tracer.record("detach", Value(self.elements(given)))
        with self._unnoticed(owner, has_other_memory=True):
            self.bindings[id(owner)] = Binding(owner, elements)

    def is_restored(self, binding: Binding) -> bool:
        """Whether the tensor has the memory that it began with."""
        own, new = (
            self.tracer.recorder.state(each.trace_handle) for each in (binding.owner, binding.elements)
        )
        return own[2:4] == new[2:4] and binding.owner.shape == binding.elements.shape

    def note_views(self, operand: Tensor, made: Any) -> None:
        if alias := self._aliases.get(id(operand)):
            for each in tensors_in(made):
                if (
                    isinstance(each, Proxy)
                    and not self.tracer.graph.is_rehearsing
                    and self.tracer.state(each).memory == self.tracer.state(operand).memory
                ):
                    self._aliases[id(each)] = each, alias[1], None

    @contextlib.contextmanager
    def writing(self, target: Tensor) -> Iterator[None]:
        tracer = self.tracer
        owner, before = tracer.identify(target), tracer.state(target)
        if id(owner) in self.bindings and before.requires_grad and torch.is_grad_enabled():
            if before.is_leaf:
                raise RuntimeError(
                    "a leaf Variable that requires grad is being used in an in-place operation."
                )
            if id(owner) in tracer.real:
                raise Unsupported("an argument with a history cannot be written once its `data` is replaced")
            tracer.stand_ins[id(target)] = target, self.readable(owner)
        if id(owner) not in self._aliases:
            yield
            return
        with self._unnoticed(self._aliases[id(owner)][1], has_other_memory=False):
            yield
        self.unversioned_writes[before.memory] += tracer.state(target).writes - before.writes
