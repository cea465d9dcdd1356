"""From a function that has been traced, to the entry that does at each call what it did."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._autograd.nodes import Box
from fulgurite._autograd.results import Peculiarities, Results
from fulgurite._autograd.tape import Boundary, Recompute
from fulgurite._entry import Entry
from fulgurite._foreign.callees import Callee
from fulgurite._proxy import Proxy, Unsupported, describe
from fulgurite._random import Randomness
from fulgurite._tracer import Input, Tracer, Value
from fulgurite._values.deferred import is_size
from fulgurite._values.reader import Computation
from fulgurite._watch.changes import Change
from fulgurite._watch.guards import GuardList
from fulgurite._watch.replay import Planner, proxies_in

_REGISTER = {
    _private.HOOKS: Tensor.register_hook,
    _private.POST_ACCUMULATE_HOOKS: Tensor.register_post_accumulate_grad_hook,
}


class Outcome(NamedTuple):
    returned: Any
    changes: list[Change]
    tallies: list[Change]
    cached: list[Proxy]  # which a functools.cache now holds
    randomness: Randomness


def _gatherer(positions: list[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return (lambda objects: (objects[positions[0]],)) if positions else (lambda objects: ())


def _unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps our own handling of tensors from the user's modes and subclasses."""

    def call(*args: Any) -> Any:
        with _private.DisableFunctions():
            return function(*args)

    return call


def _keeping_generator(run: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            return run(*args)

    return call


def _computing(check: Callable[..., Any], steps: list[tuple[Computation, list[int]]]) -> Callable[..., Any]:
    formulas = [(each.formula, positions, each.is_condition, each.value) for each, positions in steps]

    def call(args: Any, kwargs: Any) -> Any:
        objects = check(args, kwargs)
        for formula, positions, is_condition, expected in formulas if type(objects) is list else ():
            try:
                objects.append(formula(*[objects[at] for at in positions]))
            except Exception:  # a new trace will raise it where the function does
                return positions[0]
            if is_condition and objects[-1] != expected:
                return positions[0]
        return objects

    return call


class Plan:
    def __init__(self, name: str, tracer: Tracer, outcome: Outcome) -> None:
        self.tracer, self.outcome, self.graph = tracer, outcome, tracer.graph
        self.guards = GuardList(tracer.surroundings)
        self.planner = planner = Planner(tracer.surroundings, self.guards, tracer.identify, self._admit)
        self._entry = entry = Entry()
        self._handles: dict[int, str] = {}  # the variables that hold the hooks' handles, by their ids
        entry.name = name

        returned = planner.value(outcome.returned)
        entry.returned_count = len(planner.results)
        self._plan_changes()
        self._plan_data(tracer.options.exporting)
        self._joints = self._plan_joints()
        self._visible = set(range(len(planner.results)))
        self._plan_hooks()
        self._plan_grads()
        self._watches_state = self._plan_watch()
        for function, args in tracer.later:
            planner.call(function, *args)
        if (state := outcome.randomness.state_after()) is not None:
            planner.assign(torch.set_rng_state, planner.constant(state))
        self._keeps_generator = outcome.randomness.leaves_generator_alone()
        entry.has_sequel = bool(tracer.later)
        entry.replay, entry.replay_source = planner.finish(returned)

        with torch.enable_grad():
            self.handles = [tracer.data.readable(result).trace_handle for result in planner.results]
        self._plan_inputs()
        entry.callees, entry.foreign_ops, entry.refusals = tracer.callees, tracer.foreign_ops, tracer.refusals
        entry.may_diverge, entry.branches, entry.decisions = (
            tracer.may_diverge,
            tracer.reader.guards,
            tracer.reader.decisions,
        )
        entry.reads_values, entry.pins_a_float = tracer.reader.has_read, tracer.reader.pins_a_float
        entry.variables = {each.label for each in tracer.reader.variables}
        entry.draws = tracer.recorder.effects()[0] > 0
        self._peculiarities = self._survey()

    def _admit(self, found: Any) -> str | None:
        """An expression for an object that the function made, if it cannot simply be made again."""
        if is_size(found):
            return self.planner.call(Tensor.item, self.tracer.record("full", [], found, dtype=torch.int64))
        if isinstance(found, RemovableHandle):
            return self._register(found)
        if self.outcome.randomness.is_mark(found):
            raise Unsupported(
                "the state of the random generator cannot leave a compiled function, whose random numbers "
                "are not PyTorch's. To draw the same ones in a backward, take that backward inside the "
                "function"
            )
        if isinstance(found, Proxy) and found.trace_scope is not self.tracer.scope:
            return self.planner.constant(found)
        if isinstance(found, Proxy) and self.tracer.transforms.has_tangent(found):
            return self.planner.call(
                torch.autograd.forward_ad.make_dual, *self.tracer.transforms.unpack_dual(found)
            )
        if isinstance(found, Tensor) and not isinstance(found, Proxy):  # code that is not traced has made it
            return self.planner.constant(found)
        return None

    # Stores.

    def _plan_changes(self) -> None:
        planner, surroundings, entry = self.planner, self.tracer.surroundings, self._entry
        entry.kept = [
            change.label for change in self.outcome.changes if proxies_in(change.args, surroundings)
        ]
        entry.unsteady = [change.label for change in self.outcome.changes if change.defeats_guard()]
        for change in self.outcome.changes:
            if not change.keeps_variable():
                planner.call(change.function, change.place.found, *change.args)
        for proxy in self.outcome.cached:
            planner.assign(setattr, planner.constant(proxy), '"trace_value"', planner.value(proxy))
        for tally in self.outcome.tallies:
            warnings.warn(
                f"{describe(self.tracer.where())}: `{entry.name}` adds to `{tally.label}` only when it is "
                "traced, as it prints only then. To have every call do so, keep that in an attribute of an "
                "object",
                stacklevel=1,
            )

    def _plan_data(self, exporting: bool) -> None:
        tracer = self.tracer
        replaced = [each for each in tracer.data.bindings.values() if id(each.owner) in tracer.real]
        replaced = [each for each in replaced if not tracer.data.is_restored(each)]
        if not exporting:
            for each in replaced:
                self.planner.call(setattr, tracer.real_of(each.owner), "data", each.elements)
            return

        # A library's state stays where it is, so it takes the elements instead.
        copies = [tracer.record("clone", Value(each.elements)) for each in replaced]
        for each, copy in zip(replaced, copies, strict=True):
            tracer.record("copy_", tracer.record("detach", Value(each.owner)), copy)

    # Autograd.

    def _plan_joints(self) -> list[tuple[list[int], list[int]]]:
        """Those that a later backward may come to. What their contexts hold may lead to earlier ones."""
        planner, live = self.planner, []
        written = [proxy for proxy, _ in self.tracer.real.values() if self.tracer.state(proxy).writes]
        for joint in reversed(self.graph.joints):
            if not joint.is_spent and any(self.graph.reached([*planner.results, *written], joint.leaves)):
                application = joint.application
                held = [
                    planner.value(each)
                    for each in (application.context, application.saved, application.is_overwritten())
                ]
                live.append(
                    (
                        held,
                        [planner.result(x) for x in joint.inputs],
                        [planner.result(y) for y in joint.leaves],
                    )
                )

        # The tape's boxes follow the results: one for each joint, and a last one for the call.
        for number, (held, _, _) in enumerate(live):
            planner.assign(Box.hold_backward, f"results[{-2 - number}]", *held)
        return [(inputs, leaves) for _, inputs, leaves in reversed(live)]

    def _plan_watch(self) -> bool:
        lists = [each.reads for each in self.graph.compiled] + [each.reads for each in self.graph.sealed]
        reads = {(id(place), entry): (place, entry) for each in lists for place, entry in each}
        entries = [
            (
                how,
                place.found,
                key,
                place.readings[how, key].label if (how, key) in place.readings else place.label,
            )
            for place, (how, key) in reads.values()
            if how in (native.ITEM, native.ATTRIBUTE, native.INHERITED) and not isinstance(place.found, tuple)
        ]
        if entries:
            self.planner.assign(Box.hold_state, "results[-1]", *map(self.planner.value, entries))
        return bool(entries)

    def _outer(self, owner: Proxy) -> Any:
        """The tensor that a proxy is after the call, or None if the caller never sees it."""
        real = self.tracer.real_of(owner)
        return real if real is not None else owner if self.planner.has(owner) else None

    def _register(self, handle: RemovableHandle) -> str | None:
        for (_, kind), (owner, hooks) in self.graph.hooks.items():
            is_kept_by_tensor = id(owner) in self.tracer.real or self.tracer.state(owner).is_leaf
            if handle.hooks_dict_ref() is hooks and handle.id in hooks and is_kept_by_tensor:
                return self._register_hook(owner, kind, handle.id, hooks[handle.id])
        if (hooks := handle.hooks_dict_ref()) is not None:
            return self.planner.call(
                _handle_for, hooks, handle.id, [each() for each in handle.extra_dict_ref]
            )
        return None

    def _register_hook(self, owner: Proxy, kind: str, number: int, hook: Any) -> str:
        if number not in self._handles:
            real = self.tracer.real_of(owner)
            self._handles[number] = self.planner.call(_REGISTER[kind], owner if real is None else real, hook)
        return self._handles[number]

    def _plan_hooks(self) -> None:
        """A hook on a result that is no leaf is part of the compiled backward. Others go on the real
        tensor."""
        tracer = self.tracer
        for (_, kind), (owner, hooks) in self.graph.hooks.items():
            if id(owner) in tracer.real or (tracer.state(owner).is_leaf and self.planner.has(owner)):
                for number, hook in hooks.items():
                    self._register_hook(owner, kind, number, hook)
        for owner in self.graph.receivers.values():
            if not tracer.state(owner).is_leaf and (outer := self._outer(owner)) is not None:
                self.planner.call(Tensor.retain_grad, outer)

    def _plan_grads(self) -> None:
        tracer, entry = self.tracer, self._entry
        numbers = {id(each.given): number for number, each in enumerate(tracer.inputs)}
        entry.accumulated, without_grad = [], []
        for owner, grad in self.graph.grads.values():
            if (outer := self._outer(owner)) is None:
                continue
            place = tracer.surroundings.place(outer)
            reading = place.readings.get((native.ATTRIBUTE, "grad")) if place else None
            if reading and reading.found is not None:
                entry.accumulated.append(reading.label)
            elif place and not reading and not tracer.may_diverge:
                without_grad.append(numbers[id(outer)])
            if grad is not None or (reading.found is not None if reading else tracer.may_diverge):
                self.planner.lines.append(f"{self.planner.value(outer)}.grad = {self.planner.value(grad)}")
        entry.without_grad = tuple(without_grad)

    # The entry.

    def _plan_inputs(self) -> None:
        """What a call computes from its variables comes after the objects that its guards find."""
        entry, guards, inputs = self._entry, self.guards, self.tracer.inputs
        computations = self.tracer.reader.computations
        positions = [None if isinstance(x.owner, Computation) else self._position(x) for x in inputs]
        steps = [(each, [guards.position_of(reading) for reading in each.readings]) for each in computations]
        entry.check, entry.labels = guards.finish().check, guards.labels
        computed = {id(each): len(guards.found) + place for place, each in enumerate(computations)}
        guards.found += [each.value for each in computations]
        if steps:
            entry.check = _computing(entry.check, steps)
        entry.gather = _gatherer(
            [computed[id(x.owner)] if at is None else at for x, at in zip(inputs, positions, strict=True)]
        )
        entry.input_labels = [each.label for each in inputs]

    def _position(self, wanted: Input) -> int:
        guards = self.guards
        if isinstance(wanted.owner, Callee):
            return guards.add(native.CONSTANT, 0, wanted.given, wanted.label, native.ANYTHING, wanted.given)
        if not wanted.path:
            return guards.position(wanted.given)
        position, found = guards.position(wanted.owner), wanted.owner
        for key in wanted.path[:-1]:
            position = guards.add(native.ITEM, position, key, wanted.label, native.ANYTHING, found[key])  # type: ignore[index]
        return guards.add(native.ITEM, position, wanted.path[-1], wanted.label, native.NUMBER, wanted.given)

    def _survey(self) -> Peculiarities:
        tracer = self.tracer
        slots = {id(each.given): slot for slot, each in enumerate(tracer.inputs)}
        inputs = [
            (slots[id(real)], real, tracer.recorder.state(proxy.trace_handle))
            for proxy, real in tracer.real.values()
        ]
        writes = tracer.data.unversioned_writes
        boundary = Boundary(
            self._joints,
            self._watches_state,
            callees=tracer.callees,
            takes_tangents=tracer.takes_tangents,
            rebound=[
                slots[id(real)] for proxy, real in tracer.real.values() if id(proxy) in tracer.data.bindings
            ],
            carried=[(slot, tracer.inputs[slot].label) for slot, real, _ in inputs if not real.is_leaf],
            updates_weights=any(
                real.requires_grad and real.is_leaf and state[4] for _, real, state in inputs
            ),
        )
        return Peculiarities(
            flags=[getattr(each.given, "requires_grad", False) for each in tracer.inputs],
            unversioned={slot for slot, _, state in inputs if state[4] and writes[state[3]] == state[4]},
            parameters=self.planner.parameters,
            returned=self._visible,
            boundary=boundary,
        )

    def entry(self, program: native.Program, recompute: Recompute) -> Entry:
        entry = self._entry
        results = Results(program, entry.name, self._peculiarities, recompute)
        entry.program, entry.results = program, None if results.are_buffers else results
        entry.run = functools.partial(program.run, results.allocators)
        if self._keeps_generator:
            entry.run = _keeping_generator(entry.run)
        plain = (Tensor, torch.nn.Parameter)
        if _private.function_mode_count() or any(
            type(real) not in plain for _, real in self.tracer.real.values()
        ):
            entry.run, entry.finish = _unseen(entry.run), _unseen(entry.finish)  # type: ignore[method-assign]
            entry.check = _unseen(entry.check)
        return entry


def _handle_for(hooks: Any, number: int, extra: list[Any]) -> RemovableHandle:
    made = RemovableHandle(hooks, extra_dict=[each for each in extra if each is not None])
    made.id = number
    return made
