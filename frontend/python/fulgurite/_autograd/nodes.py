"""The nodes of tape.py, and what they do in a backward. A call's code has run before any of them is made."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._autograd.context import Context, overwritten, run_backward

Gradients = list[Tensor | None]
Kept = tuple[int, int]  # a slot; or, unless it is -1, a buffer

_FURTHEST_LOOK = 8  # for the call that a tensor came from, through ops that PyTorch ran


class Part(NamedTuple):
    outputs: list[int]
    edges: list[int]
    saved: list[int]  # places among what the program saves


class Box:
    """What a node needs of the call's Python objects, which are made after it."""

    context: Context | None = None
    saved: list[Tensor | int | None]
    versions: list[int | None] | None
    state: Sequence[tuple[int, Any, Any, str, Any]] = ()

    def hold_backward(self, context: Context, saved: list[Tensor | int | None], is_overwritten: bool) -> None:
        self.context, self.saved = context, saved
        self.versions = None if is_overwritten else self._versions()

    def _versions(self) -> list[int | None]:
        return [_private.version_of(each) for each in self.saved if isinstance(each, Tensor)]

    def is_overwritten(self) -> bool:
        return self.versions != self._versions()

    def hold_state(self, *entries: tuple[int, Any, Any, str]) -> None:
        self.state = [
            (how, owner, key, label, native.find(how, owner, key)) for how, owner, key, label in entries
        ]

    def check_state(self, name: str) -> None:
        for how, owner, key, label, expected in self.state:
            found = native.find(how, owner, key)
            if found is not expected and not (
                type(found) is type(expected) in (int, float, str) and found == expected
            ):
                raise native.TraceError(
                    f"`{label}` has changed between a call of `{name}` and its backward, which was compiled "
                    "with the earlier value. Keep what a backward needs on its ctx, or change it after the "
                    "backward"
                )


def _as_tensor(given: Any) -> Tensor:
    return given if isinstance(given, Tensor) else torch.tensor(float(given), dtype=torch.float64)


def _as_memory(cotangent: Tensor) -> Tensor:
    """With no flag in place of its elements or their sign."""
    if _private.is_zero_tensor(cotangent):
        return torch.zeros(cotangent.shape, dtype=cotangent.dtype)
    dense = cotangent.to_dense() if cotangent.is_sparse else cotangent
    return dense.resolve_conj().resolve_neg()


def _laid_out(tensor: Tensor, strides: list[int]) -> Tensor:
    made = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
    made[distinct] = tensor[distinct]
    return made


@dataclass
class Backward:
    """A program's backward."""

    program: native.Program
    name: str
    first: int  # of the slots that are results
    slot_count: int
    saved: list[Kept]
    sources: list[Kept]  # what create_graph needs in place of those
    parents: dict[int, list[int]]
    order: list[int]  # parents first
    recompute: Callable[..., Gradients]
    callees: list[Any]
    takes_tangents: bool

    def flags(self, slots: Any) -> bytes:
        made = bytearray(self.slot_count)
        for slot in slots:
            made[slot] = 1
        return bytes(made)

    def part(self, outputs: list[int], edges: list[int], is_alone: bool) -> Part:
        request = self.flags(outputs), None, False, None
        reads = [True] * len(self.saved) if is_alone else self.program.reads(request, None)
        return Part(outputs, edges, [place for place in range(len(self.saved)) if reads[place]])

    def run(self, ctx: Any, cotangents: dict[int, Tensor], stops: set[int], to_stops: bool) -> Gradients:
        """By slot. `ctx` is of the part that the cotangents arrive at."""
        ctx.call.box.check_state(self.name)
        is_in_forward_mode = _private.is_in_dual_level()
        if (is_in_forward_mode and self.takes_tangents) or any(map(_private.is_batched, cotangents.values())):
            raise native.TraceError(
                f"the backward of `{self.name}` cannot take batched gradients, or pass on its call's "
                "tangents. Take those derivatives inside the compiled function, with torch.func"
            )
        held = ctx.call.held_results() if torch.is_grad_enabled() else {}
        request = self.flags(cotangents), self.flags(stops) if stops else None, to_stops, self.flags(held)
        given = [_as_memory(each) for each in cotangents.values()]
        if torch.is_grad_enabled() or is_in_forward_mode:  # a cotangent may have a tangent
            given = [each.contiguous() for each in given]
            return self.recompute(
                self.program, request, ctx.call.sizes, *self._sources(ctx), *given, *held.values()
            )
        tensors = [*self._saved(ctx, request), *given]
        try:
            while isinstance(found := self.program.backward(request, ctx.call.sizes, tensors), tuple):
                place, strides = found  # a cotangent may lie in any order, and so may what a hook saved
                tensors[place] = _laid_out(tensors[place], strides)  # type: ignore[union-attr]
        except native.CheckError as error:
            failures = [failure for each in self.callees if (failure := each.take_failure())]
            raise (failures[0] if failures else error) from None
        return found

    def _saved(self, ctx: Any, request: Any) -> list[Tensor | None]:
        tensors: list[Tensor | None] = [None] * len(self.saved)
        try:
            kept = ctx.saved_tensors
        except RuntimeError as error:  # what has been changed may not be needed for these results
            if "inplace" not in str(error):
                raise
            reads = self.program.reads(request, ctx.call.sizes)
            kept = [
                _private.saved_tensor(ctx, at) if reads[place] else None
                for at, place in enumerate(ctx.part.saved)
            ]
        for place, tensor in zip(ctx.part.saved, kept, strict=True):
            tensors[place] = tensor
        return tensors

    def _sources(self, ctx: Any) -> list[Tensor]:
        for (slot, buffer), source, version in zip(self.sources, ctx.sources, ctx.versions, strict=True):
            if (buffer >= 0 and slot in ctx.part.edges) or version != _private.version_of(source):
                raise RuntimeError(
                    f"backward through `{self.name}` with create_graph=True needs a tensor that has been "
                    "modified by an inplace operation; write to a copy of it instead"
                )
        return list(ctx.sources)


def _do_nothing(gradient: Tensor) -> None:
    pass


class Call:
    """What the nodes of one call share. It holds none of their results, which hold the nodes."""

    length, byte_count, was_reported = 1, 0, False  # of the chain of calls whose history it continues

    def __init__(self, backward: Backward, sizes: bytes | None) -> None:
        self.backward, self.sizes, self.box = backward, sizes, Box()
        self._results: dict[int, tuple[weakref.ref[Tensor], int | None]] = {}  # with their versions
        self._watches: dict[int, Any] = {}  # the tables of their hooks
        self._task, self._stops = -1, set[int]()

    @staticmethod
    def behind(tensor: Tensor) -> "Call | None":
        pending = [tensor.grad_fn]
        for node in pending:
            if isinstance(call := getattr(node, "call", None), Call):
                return call
            if node and len(pending) < _FURTHEST_LOOK:
                pending += [each for each, _ in node.next_functions]
        return None

    def note(self, slot: int, tensor: Tensor, is_parent: bool) -> None:
        """A backward may have to pause at a parent. Its hooks can outlive it, so their table is made now."""
        self._results[slot] = weakref.ref(tensor), _private.version_of(tensor)
        if is_parent:
            handle = tensor.register_hook(_do_nothing)
            self._watches[slot] = handle.hooks_dict_ref()
            handle.remove()

    def held_results(self) -> dict[int, Tensor]:
        """Those that still exist, with the history that the call gave them."""
        return {
            slot: tensor
            for slot, (reference, version) in sorted(self._results.items())
            if (tensor := reference()) is not None
            and slot >= self.backward.first
            and version == _private.version_of(tensor)
        }

    def stops(self) -> set[int]:
        """The results at which the running backward must pause: those whose gradient someone is to see, and
        those on the way to them. It mostly has none, and then runs whole."""
        if self._watches and self._task != _private.graph_task_id():
            targets = _private.backward_targets()
            self._task, self._stops = _private.graph_task_id(), set()
            for slot in self.backward.order:
                is_above = not self._stops.isdisjoint(self.backward.parents[slot])
                if slot in self._watches and (is_above or targets is None or self._is_seen(slot, targets)):
                    self._stops.add(slot)
        return self._stops

    def _is_seen(self, slot: int, targets: tuple[Any, ...]) -> bool:
        reference, hooks = self._results[slot][0], self._watches[slot]
        if hooks or (tensor := reference()) is None:
            return bool(hooks) or not all(isinstance(each, Tensor) for each in targets)
        return tensor.retains_grad or any(each is tensor or not isinstance(each, Tensor) for each in targets)


class Compiled(torch.autograd.Function):
    """One part of a call."""

    @staticmethod
    def forward(
        ctx: Any, given: tuple[Call, Part, list[Any], list[Tensor]], *edges: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.call, ctx.part, slots, buffers = given
        backward = ctx.call.backward
        ctx.set_materialize_grads(False)
        saved = [backward.saved[place] for place in ctx.part.saved]
        ctx.save_for_backward(*[buffers[at] if at >= 0 else _as_tensor(slots[slot]) for slot, at in saved])

        # Only create_graph needs these, so a change to one must not fail any other backward.
        ctx.sources = [buffers[at] if at >= 0 else _as_tensor(slots[slot]) for slot, at in backward.sources]
        ctx.versions = [_private.version_of(source) for source in ctx.sources]
        return tuple(
            [slots[slot].data if slot < backward.first else slots[slot].detach() for slot in ctx.part.outputs]
        )

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        part: Part = ctx.part
        given = {slot: each for slot, each in zip(part.outputs, cotangents, strict=True) if each is not None}
        if not given or not part.edges:
            return (None,) * len(ctx.needs_input_grad)
        gradients = ctx.call.backward.run(ctx, given, ctx.call.stops(), to_stops=False)
        if not _private.keeps_graph():
            ctx.sources = None
        return None, *[gradients[slot] for slot in part.edges]


class Tap(torch.autograd.Function):
    """Passes a result's cotangent to its part. If the backward must pause at a result that this one was made
    from, it also works out the gradient that is due there."""

    @staticmethod
    def forward(ctx: Any, given: tuple[Call, int], result: Tensor, *parents: Tensor) -> Tensor:
        ctx.call, ctx.slot = given
        ctx.set_materialize_grads(False)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        backward = ctx.call.backward
        parents, stops = backward.parents[ctx.slot], ctx.call.stops()
        if cotangent is None or stops.isdisjoint(parents):
            return None, cotangent, *[None] * len(parents)
        gradients = backward.run(
            ctx.next_functions[0][0], {ctx.slot: cotangent}, stops - {ctx.slot}, to_stops=True
        )
        return None, cotangent, *[gradients[slot] for slot in parents]


class Resumed(torch.autograd.Function):
    """A joint: the user's own backward, which runs in PyTorch."""

    @staticmethod
    def forward(ctx: Any, box: Box, results: list[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
        made = tuple(each.detach() for each in results)
        ctx.box = box
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*made)
        return made

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        box, results = ctx.box, ctx.saved_tensors
        if all(each is None for each in cotangents):
            return (None,) * len(ctx.needs_input_grad)
        if box.is_overwritten():
            raise overwritten(box.context)
        saved = [results[each] if isinstance(each, int) else each for each in box.saved]
        gradients = run_backward(box.context, saved, cotangents)
        if not _private.keeps_graph():
            ctx.box = None
        return None, None, *gradients


# A `backward()` inside torch.compile reaches these with Dynamo still on, which would compile their Python.
for _node in (Compiled, Tap, Resumed):
    _private.hide_from_dynamo(_node.backward)
