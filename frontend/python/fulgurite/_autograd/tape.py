"""Plans the nodes that a call puts on PyTorch's tape, so that its results behave as eager ones would.

Most calls need one node, whose backward is one compiled program. There are more where PyTorch could tell:

- Results that share no op are in different *parts*, each with its own node, and can go backward in turn.
- A result that was made from another gets a *tap* above its part. So the earlier result is on the way to the
  inputs, and its hooks, `retain_grad` and `autograd.grad` see the whole of its gradient.
- A joint (graph.py) is a node that runs the user's backward, between the parts before it and those after.
"""

import collections
import graphlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._autograd.nodes import Backward, Box, Call, Compiled, Part, Resumed, Tap
from fulgurite._tracer import DTYPES

# Compiles a backward that can be differentiated in turn: (program, request, sizes, *tensors) -> gradients.
Recompute = Callable[..., list[Tensor | None]]

# Back-propagating through many calls is legitimate, so only these are taken for a mistake: a very long chain,
# and a short one that is large or that runs through updates of the weights. frontend/jit/history.c agrees.
_FEW_CALLS, _MANY_CALLS, _MANY_BYTES = 8, 1000, 1 << 30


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
    dtype: int

    @property
    def torch_dtype(self) -> torch.dtype:
        return DTYPES[self.dtype]

    def view_of(self, memory: Tensor, slots: list[Any], named: bytes | None) -> Tensor:
        """One of the two may be complex where the other is real. The offset counts in the view's elements."""
        layout = self.sizes, self.strides, self.offset
        sizes, strides, offset = layout if named is None else native.layout_at(*layout, named)
        first_byte = slots[self.input].storage_offset() * slots[self.input].itemsize if self.input >= 0 else 0
        if memory.is_complex() and not self.torch_dtype.is_complex:
            memory = torch.view_as_real(memory)
        start = first_byte // memory.itemsize
        if memory.is_complex() or not self.torch_dtype.is_complex:
            return memory.as_strided(sizes, strides, start + offset)
        pairs = memory.as_strided([*sizes, 2], [*[2 * stride for stride in strides], 1], start + 2 * offset)
        return torch.view_as_complex(pairs)


class Boundary(NamedTuple):
    joints: list[tuple[list[int], list[int]]]  # the results that are each one's inputs, and its leaves
    watches_state: bool  # a compiled backward has read Python's state, which must not change before it runs
    carried: list[tuple[int, str]]  # the inputs that have a history, with their labels
    updates_weights: bool
    takes_tangents: bool  # which its backward would not pass on
    callees: list[Any]  # which must live for as long as a backward may run
    rebound: list[int]  # the inputs that are given other memory after the call


@dataclass
class _Level:
    """What can go on the tape once the joints before it are there."""

    parts: list[Part] = field(default_factory=list)
    children: list[int] = field(default_factory=list)  # views, and results that need a tap; parents first


class Tape:
    def __init__(
        self,
        program: native.Program,
        name: str,
        first: int,
        effects: list[Effect],
        saved: list[tuple[int, int]],
        sources: list[tuple[int, int]],
        boundary: Boundary,
        recompute: Recompute,
    ) -> None:
        self._name, self._first, self._effects, self._boundary = name, first, effects, boundary
        self._joints = [
            tuple([first + index for index in each] for each in joint) for joint in boundary.joints
        ]
        self.joint_leaves = {
            slot: number for number, (_, leaves) in enumerate(self._joints) for slot in leaves
        }
        self.has_boxes = bool(self._joints) or boundary.watches_state

        historic = [slot for slot, each in enumerate(effects) if each.same_as < 0 and each.new_history]
        self._released = [slot for slot in historic if effects[slot].released and effects[slot].base < 0]
        self._refusal = _private.failing_node(
            f"Trying to backward through `{name}` a second time: it has back-propagated through this result "
            "itself, and kept nothing. Pass retain_graph=True to its own backward",
            1,
        )
        self.is_needed = bool(historic)

        lineages = program.lineages()
        parents = {slot: lineages[slot][0] for slot in historic if not effects[slot].released}
        order = list(graphlib.TopologicalSorter(parents).static_order())
        self._backward = Backward(
            program,
            name,
            first,
            len(effects),
            saved,
            sources,
            parents,
            order,
            recompute,
            boundary.callees,
            boundary.takes_tangents,
        )
        self._levels = [_Level() for _ in range(len(self._joints) + 1)]
        self._plan(order, lineages)

    def _plan(self, order: list[int], lineages: list[tuple[list[int], list[int], int]]) -> None:
        levels: dict[int, int] = {}
        leaves: dict[int, set[int]] = {}  # with those that it reaches through its parents
        members = collections.defaultdict(list)
        for slot in order:
            parents, own, family = lineages[slot]
            leaves[slot] = set(own).union(*[leaves[each] for each in parents])
            levels[slot] = max(
                (self.joint_leaves[leaf] + 1 for leaf in leaves[slot] if leaf in self.joint_leaves), default=0
            )
            is_view = self._effects[slot].base >= 0
            if not is_view:
                members[levels[slot], family].append(slot)
            if is_view or parents:
                self._levels[levels[slot]].children.append(slot)
        for (level, _), outputs in members.items():
            edges = sorted(set().union(*[leaves[slot] for slot in outputs]))
            self._levels[level].parts.append(
                self._backward.part(sorted(outputs), edges, is_alone=len(members) == 1)
            )

        # Such an input's old history must outlast the part that replaces it.
        every_edge = set().union(*leaves.values())
        self._rewritten = [slot for slot in order if slot in every_edge] if len(members) > 1 else []
        self._watched = {parent for slot in order for parent in lineages[slot][0]}

    def record(self, slots: list[Any], buffers: list[Tensor], sizes: bytes | None) -> list[Box]:
        """Gives the slots their histories. Returns a box for each joint, and a last one for the call, which
        the replay is to fill."""
        if not torch.is_grad_enabled():  # the function turned it on for itself
            with torch.enable_grad():
                return self.record(slots, buffers, sizes)
        call = Call(self._backward, sizes)
        if self._boundary.carried:
            self._follow_chain(call, slots, buffers)
        ends = list(slots)
        for slot in self._boundary.rebound:  # backward must find the memory that the code has read
            ends[slot] = slots[slot].view_as(slots[slot])
        for slot in self._rewritten:
            ends[slot] = slots[slot].clone()
        boxes = []
        for level, joint in zip(self._levels, [*self._joints, None], strict=True):
            self._record_level(call, level, slots, ends, buffers)
            if joint:
                boxes.append(Box())
                made = Resumed.apply(
                    boxes[-1], [slots[slot] for slot in joint[1]], *[slots[slot] for slot in joint[0]]
                )
                for slot, tensor in zip(joint[1], made, strict=True):
                    slots[slot] = ends[slot] = tensor
        for slot in self._released:
            self._hand_on(slots, slot, self._refusal(slots[slot].detach().requires_grad_()))
        return [*boxes, call.box] if self.has_boxes else boxes

    def _record_level(
        self, call: Call, level: _Level, slots: list[Any], ends: list[Any], buffers: list[Tensor]
    ) -> None:
        made: dict[int, Tensor] = {}
        for part in level.parts:
            edges = [ends[slot] for slot in part.edges] or [torch.empty(0, requires_grad=True)]
            made.update(zip(part.outputs, Compiled.apply((call, part, ends, buffers), *edges), strict=True))
        tapped = {slot: made.pop(slot) for slot in level.children if slot in made}
        for slot, tensor in made.items():
            self._hand_on(slots, slot, tensor, call)
        for slot in level.children:
            effect, parents = self._effects[slot], [slots[each] for each in self._backward.parents[slot]]
            if slot in tapped:
                tensor = Tap.apply((call, slot), tapped[slot], *parents)
            else:
                tensor = effect.view_of(parents[0] if parents else slots[effect.base], slots, call.sizes)
            self._hand_on(slots, slot, tensor, call)

    def _hand_on(self, slots: list[Any], slot: int, tensor: Tensor, call: Call | None = None) -> None:
        if slot < self._first:  # the elements are in place; this gives the input the history
            _ = slots[slot].grad_fn  # PyTorch must first see what a write to another view has done to it
            slots[slot].copy_(tensor)
        else:
            slots[slot] = tensor
        if call:
            call.note(slot, slots[slot], slot in self._watched)

    def _follow_chain(self, call: Call, slots: list[Any], buffers: list[Tensor]) -> None:
        earlier = [(Call.behind(slots[slot]), label) for slot, label in self._boundary.carried]
        longest, label = max(earlier, key=lambda pair: pair[0].length if pair[0] else 0)
        if longest is None:
            return
        call.length, call.was_reported = longest.length + 1, longest.was_reported
        call.byte_count = longest.byte_count + sum(each.nbytes for each in buffers)
        is_suspect = (
            call.length > _MANY_CALLS or call.byte_count > _MANY_BYTES or self._boundary.updates_weights
        )
        if call.length > _FEW_CALLS and is_suspect and not call.was_reported:
            call.was_reported = True
            warnings.warn(
                f"`{self._name}` was given `{label}` with the history of {longest.length} earlier calls, "
                "which keeps all that they saved for backward. If it is state that is carried from call to "
                "call, detach it, or turn grad mode off",
                stacklevel=6,
            )
