"""From the buffers that a program's code filled, to tensors with their flags, views and history.

The compiler has derived all of that as effects (passes/program.h). Here they are applied to PyTorch's own
tensors, as frontend/jit/call.c applies them to the library's.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._autograd.tape import Boundary, Effect, Recompute, Tape


class Peculiarities(NamedTuple):
    """What the trace knows of the slots, and the compiler does not."""

    flags: list[bool]  # each input's requires_grad before a call
    unversioned: set[int]  # the inputs that are written only through `.data`
    parameters: set[int]  # the results that are Parameters
    returned: set[int]  # the results that the user gets, other than as a grad
    boundary: Boundary


class Results:
    def __init__(
        self, program: native.Program, name: str, known: Peculiarities, recompute: Recompute
    ) -> None:
        self.first, self._has_sizes, described, saved, sources = program.describe()
        self.effects = effects = [Effect(*each) for each in described]
        self._generator = [None] * (self.first - len(known.flags))
        self._tape = Tape(program, name, self.first, effects, saved, sources, known.boundary, recompute)

        distinct = [slot for slot, effect in enumerate(effects) if effect.same_as < 0]
        inputs = [slot for slot in distinct if slot < len(known.flags)]
        results = [slot for slot in distinct if slot >= self.first]
        self._written = [slot for slot in inputs if effects[slot].written and slot not in known.unversioned]
        self._flagged = [
            slot
            for slot in distinct
            if not effects[slot].new_history
            and effects[slot].base < 0
            and effects[slot].requires_grad != (slot < len(known.flags) and known.flags[slot])
            and slot not in self._tape.joint_leaves
        ]
        self._parameters = [self.first + index for index in known.parameters]
        self._views = [  # the tape makes those that it has a history for
            slot
            for slot in results
            if effects[slot].base >= 0 and (effects[slot].released or not effects[slot].new_history)
        ]
        self._parts = [
            slot for slot in results if effects[slot].base < 0 and not effects[slot].is_whole_buffer
        ]
        self._repeats = [slot for slot in range(self.first, len(effects)) if effects[slot].same_as >= 0]
        self._buffers = [effect.buffer if effect.is_whole_buffer else -1 for effect in effects[self.first :]]

        # With nothing to apply, the buffers are the results.
        self.are_buffers = self._buffers == list(range(len(self._buffers))) and not (
            self._written or self._flagged or self._parameters or self._tape.is_needed or self._tape.has_boxes
        )
        self.allocators = self._allocators(known.returned)

    def _allocators(self, returned: set[int]) -> dict[int, Callable[..., Tensor]]:
        """By buffer. What the user gets has PyTorch's own memory, since no other can be resized. The rest
        is the compiler's, which keeps it from call to call."""
        whole = [self.effects[self.first + index] for index in returned]
        return {
            each.buffer: functools.partial(
                torch.empty_strided,
                *(() if self._has_sizes else (each.sizes, each.strides)),
                dtype=each.torch_dtype,
            )
            for each in whole
            if each.is_whole_buffer
        }

    def __call__(self, inputs: tuple[Any, ...], buffers: list[Any]) -> list[Any]:
        """The results, and then the boxes of the tape."""
        effects, sizes = self.effects, buffers.pop() if self._has_sizes else None
        if self._written:
            _private.increment_versions([inputs[slot] for slot in self._written])
        slots: list[Any] = [
            *inputs,
            *self._generator,
            *[buffers[at] if at >= 0 else None for at in self._buffers],
        ]
        for slot in self._parts:
            effect = effects[slot]
            memory = inputs[effect.input] if effect.input >= 0 else buffers[effect.buffer]
            slots[slot] = effect.view_of(memory.detach(), slots, sizes).detach()
        for slot in self._parameters:
            slots[slot] = torch.nn.Parameter(slots[slot], requires_grad=False)
        for slot in self._flagged:
            slots[slot].requires_grad_(effects[slot].requires_grad)
        boxes = (
            self._tape.record(slots, buffers, sizes) if self._tape.is_needed or self._tape.has_boxes else []
        )
        for slot in self._views:
            effect = effects[slot]
            with torch.set_grad_enabled(effect.new_history or not effect.requires_grad):
                slots[slot] = effect.view_of(slots[effect.base], slots, sizes)
        for slot in self._repeats:
            slots[slot] = slots[effects[slot].same_as]
        return slots[self.first :] + boxes
