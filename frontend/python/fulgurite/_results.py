"""From the buffers that a program's code filled, to tensors with their flags, views and history.

The compiler has derived all of that as effects (passes/program.h). Here they are applied to PyTorch's own
tensors and tape, as frontend/jit/call.c applies them to the library's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native


class Effect(NamedTuple):
    same_as: int
    requires_grad: bool
    new_history: bool
    released: bool
    takes_gradient: bool
    written: bool
    input: int
    buffer: int
    base: int
    is_whole_buffer: bool
    sizes: list[int]
    strides: list[int]
    offset: int


# Compiles a backward that can be differentiated in turn: (program, present, *tensors) -> gradients by slot.
Recompute = Callable[..., list[Tensor | None]]


def _as_tensor(given: Tensor | float) -> Tensor:
    return given if isinstance(given, Tensor) else torch.tensor(given, dtype=torch.float64)


class Results:
    def __init__(self, program: native.Program, name: str, flags: list[bool], recompute: Recompute) -> None:
        """`flags` has each input's requires_grad before a call."""
        self.program, self.name, self.recompute = program, name, recompute
        self.first, described, self.saved, self.sources = program.describe()
        self.effects = effects = [Effect(*each) for each in described]
        self._generator = [None] * (self.first - len(flags))

        distinct = [slot for slot, effect in enumerate(effects) if effect.same_as < 0]
        inputs = [slot for slot in distinct if slot < len(flags)]
        results = [slot for slot in distinct if slot >= self.first]
        self._written = [slot for slot in inputs if effects[slot].written]
        self._flagged = [
            slot
            for slot in distinct
            if not effects[slot].new_history
            and effects[slot].base < 0
            and effects[slot].requires_grad != (slot < len(flags) and flags[slot])
        ]
        self._views = [slot for slot in results if effects[slot].base >= 0]
        self._parts = [
            slot for slot in results if effects[slot].base < 0 and not effects[slot].is_whole_buffer
        ]
        self._repeats = [slot for slot in range(self.first, len(effects)) if effects[slot].same_as >= 0]
        self._buffers = [effect.buffer if effect.is_whole_buffer else -1 for effect in effects[self.first :]]

        historic = [slot for slot in distinct if effects[slot].new_history and effects[slot].base < 0]
        self.outputs = [slot for slot in historic if not effects[slot].released]
        self.edges = [slot for slot in distinct if effects[slot].takes_gradient]
        self._released = [slot for slot in historic if effects[slot].released]
        self._refusal = torch._C._functions.DelayedError(
            f"Trying to backward through `{name}` a second time: it has back-propagated through this result "
            "itself, and kept nothing. Pass retain_graph=True to its own backward",
            1,
        )

        # With nothing to apply, the buffers are the results.
        self.are_buffers = self._buffers == list(range(len(self._buffers))) and not (
            self._written or self._flagged or historic
        )

    def __call__(self, inputs: tuple[Any, ...], buffers: list[Tensor]) -> list[Tensor]:
        effects = self.effects
        if self._written:
            torch._C._increment_version([inputs[slot] for slot in self._written])
        slots: list[Any] = [
            *inputs,
            *self._generator,
            *[buffers[at] if at >= 0 else None for at in self._buffers],
        ]
        for slot in self._parts:
            effect = effects[slot]
            memory = inputs[effect.input] if effect.input >= 0 else buffers[effect.buffer]
            slots[slot] = self._view(memory.detach(), effect, memory.storage_offset()).detach()
        for slot in self._flagged:
            slots[slot].requires_grad_(effects[slot].requires_grad)
        if self.outputs or self._released:
            self._add_history(slots, buffers)
        for slot in self._views:
            effect = effects[slot]
            with torch.set_grad_enabled(effect.new_history or not effect.requires_grad):
                start = inputs[effect.input].storage_offset() if effect.input >= 0 else 0
                slots[slot] = self._view(slots[effect.base], effect, start)
        for slot in self._repeats:
            slots[slot] = slots[effects[slot].same_as]
        return slots[self.first :]

    @staticmethod
    def _view(memory: Tensor, effect: Effect, start: Any) -> Tensor:
        return memory.as_strided(effect.sizes, effect.strides, start + effect.offset)

    def _add_history(self, slots: list[Any], buffers: list[Tensor]) -> None:
        if not torch.is_grad_enabled():  # the function turned it on for itself
            with torch.enable_grad():
                return self._add_history(slots, buffers)
        made: list[tuple[int, Any]] = []
        for slot in self._released:
            elements = slots[slot].detach() if slot < self.first else slots[slot]
            made.append((slot, self._refusal(elements.requires_grad_())))
        if self.outputs:
            edges = [slots[slot] for slot in self.edges] or [torch.empty(0, requires_grad=True)]
            made += zip(self.outputs, Compiled.apply((self, slots, buffers), *edges), strict=True)
        for slot, tensor in made:
            if slot < self.first:  # the elements are in place; this hands on the history
                _ = slots[slot].grad_fn  # a view learns only thus that its base has just got history
                slots[slot].copy_(tensor)
            else:
                slots[slot] = tensor


class Compiled(torch.autograd.Function):
    """One call on PyTorch's tape. Its code has run by the time that `forward` does."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[Results, list[Any], list[Tensor]], *edges: Tensor
    ) -> tuple[Tensor, ...]:
        results, slots, buffers = call
        ctx.results = results
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            *[buffers[at] if at >= 0 else _as_tensor(slots[slot]) for slot, at in results.saved]
        )

        # Only create_graph needs these, so a change to one must not fail any other backward.
        ctx.sources = [buffers[at] if at >= 0 else _as_tensor(slots[slot]) for slot, at in results.sources]
        ctx.versions = [None if source.is_inference() else source._version for source in ctx.sources]
        return tuple([slots[slot].data if slot < results.first else slots[slot] for slot in results.outputs])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        results: Results = ctx.results
        saved, present = ctx.saved_tensors, bytearray(len(results.effects))
        for slot, cotangent in zip(results.outputs, cotangents, strict=True):
            present[slot] = cotangent is not None
        given = [cotangent.contiguous() for cotangent in cotangents if cotangent is not None]
        if not given or not results.edges:
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled():
            gradients = results.recompute(results.program, (bytes(present), None, False), *_sources(ctx), *given)
        else:
            gradients = results.program.backward((bytes(present), None, False), [*saved, *given])
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.sources = None
        return None, *[gradients[slot] for slot in results.edges]


def _sources(ctx: Any) -> list[Tensor]:
    results: Results = ctx.results
    for (slot, buffer), source, version in zip(results.sources, ctx.sources, ctx.versions, strict=True):
        if (buffer >= 0 and slot in results.edges) or version not in (None, source._version):
            raise RuntimeError(
                f"backward through `{results.name}` with create_graph=True needs a tensor that has been "
                "modified by an inplace operation; write to a copy of it instead"
            )
    return list(ctx.sources)
