"""Traces one call of a function, and makes of it an entry for the function's cache."""

import contextlib
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite._constants import tensors_in
from fulgurite._dispatch import Dispatcher
from fulgurite._guards import GuardList
from fulgurite._native import TraceError
from fulgurite._patches import patched
from fulgurite._replay import Change, Maker, Planner, take_back_changes
from fulgurite._results import Recompute, Results
from fulgurite._surroundings import Surroundings
from fulgurite._tracer import Input, Tracer, Unsupported, can_cross, describe, locate, thread

_one_at_a_time = threading.RLock()  # the patches are the whole process's


class Entry:
    """One trace of a function, and all that a call needs around its code."""

    program: native.Program
    results: Results
    check: Callable[[tuple[Any, ...], dict[str, Any]], list[Any] | int]
    run: Callable[[tuple[Any, ...], tuple[int, ...]], list[Tensor] | str]
    gather: Callable[[list[Any]], tuple[Any, ...]]  # the inputs, from what `check` found
    without_grad: tuple[int, ...]  # the inputs whose grad is cleared before the code runs
    grads: list[tuple[int, int]]  # then these inputs get these results as their grad
    actions: list[Maker]
    build: Maker

    # For messages and for export.
    name: str
    labels: list[str]  # of the guards
    input_labels: list[str]
    argument_count: int  # the first inputs are the tensors among the arguments
    returned_count: int  # the first results are those that the function returns
    kept: list[str]  # where the function stores tensors
    has_sequel: bool  # in Python, such as a scheduler's step
    accumulated: list[str]  # the gradients of earlier calls that it reads

    def finish(self, objects: list[Any], inputs: tuple[Any, ...], buffers: list[Tensor]) -> Any:
        results = buffers if self.results.are_buffers else self.results(inputs, buffers)
        for owner, grad in self.grads:
            inputs[owner].grad = results[grad]
        for action in self.actions:
            action(objects, results)
        return self.build(objects, results)


def _name_of(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() and name.isascii() else "function"


def _parameter_names(function: Any) -> list[str]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):
        return []
    return [name for name, each in signature.parameters.items() if each.kind < each.VAR_POSITIONAL]


@contextlib.contextmanager
def _hidden_from_dynamo() -> Iterator[None]:
    """The caller may be under torch.compile, which would otherwise compile the tracer's own frames."""
    callback = torch._C._dynamo.eval_frame.set_eval_frame(None)
    try:
        yield
    finally:
        torch._C._dynamo.eval_frame.set_eval_frame(callback)


def _gatherer(positions: list[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return (lambda objects: (objects[positions[0]],)) if positions else (lambda objects: ())


class _Capture:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], closed: bool
    ):
        self.function, self.args, self.kwargs, self.closed = function, args, kwargs, closed
        self.entry = Entry()
        self.entry.name = _name_of(function)
        self.changes: list[Change] = []
        self.flags: list[bool] = []

        self.surroundings = Surroundings()
        self.surroundings.add_arguments(args, kwargs, _parameter_names(function))
        if not closed:
            self.surroundings.hold(function, "")

    @contextlib.contextmanager
    def _tracing(self, tracer: Tracer) -> Iterator[None]:
        grad_enabled = torch.is_grad_enabled()
        thread.tracer = tracer
        try:
            with patched(), Dispatcher(tracer).active():
                yield
            if torch.is_grad_enabled() != grad_enabled:
                tracer.later.append((torch.set_grad_enabled, (not grad_enabled,)))
        except Unsupported as refusal:
            raise TraceError(f"{describe(locate())}: {refusal}") from None
        finally:
            thread.tracer = None
            torch.set_grad_enabled(grad_enabled)
            self.changes = take_back_changes(self.surroundings)
        if drawn := self.surroundings.drawn():
            raise TraceError(
                f"{describe(locate())}: `{self.entry.name}` draws from {drawn[0]}, and every call would "
                "repeat that draw. Draw outside and pass in a tensor, or use PyTorch's random ops"
            )

    def body(self, recorder: native.Recorder) -> list[int]:
        tracer, entry = Tracer(recorder, self.surroundings), self.entry
        for tensor in tensors_in((self.args, self.kwargs)):
            if can_cross(tensor):
                tracer.lift(tensor)
        entry.argument_count = len(tracer.inputs)
        with self._tracing(tracer):
            call = functools.partial(self.function, *self.args, **self.kwargs)
            returned = call() if self.closed else self.surroundings.watch(call)

        guards = GuardList(self.surroundings, self.args, self.kwargs)
        planner = Planner(self.surroundings, guards)
        entry.build = planner.value(returned)
        entry.returned_count = len(planner.results)
        entry.actions = [planner.change(change) for change in self.changes]
        entry.kept = [change.label() for change in self.changes if change.holds_proxy]
        self._plan_grads(tracer, planner)
        entry.actions += [planner.call(function, args) for function, args in tracer.later]
        entry.has_sequel = bool(tracer.later)
        handles = [tracer.lift(result).handle for result in planner.results]

        entry.gather = _gatherer([self._position(each, guards) for each in tracer.inputs])
        entry.input_labels = [each.label for each in tracer.inputs]
        entry.check, entry.labels = guards.finish().check, guards.labels
        self.flags = [getattr(each.given, "requires_grad", False) for each in tracer.inputs]
        return handles

    def _plan_grads(self, tracer: Tracer, planner: Planner) -> None:
        entry, numbers = self.entry, {id(each.given): number for number, each in enumerate(tracer.inputs)}
        entry.grads, entry.accumulated, without_grad = [], [], []
        for owner, grad in tracer.grads.values():
            real = tracer.real.get(id(owner))
            if real is None:
                if planner.has(owner):
                    entry.actions.append(planner.call(setattr, (owner, "grad", grad)))
                continue
            is_read = self.surroundings.follows(real, "grad")
            if is_read and real.grad is not None:
                entry.accumulated.append(self.surroundings.label(real.grad))
                if grad is None:  # only once the call has succeeded
                    entry.actions.append(planner.call(setattr, (real, "grad", None)))
            elif not is_read:
                without_grad.append(numbers[id(real)])
            if grad is not None:
                entry.grads.append((numbers[id(real)], planner.result(tracer.lift(grad))))
        entry.without_grad = tuple(without_grad)

    @staticmethod
    def _position(wanted: Input, guards: GuardList) -> int:
        if not wanted.path:
            return guards.position(wanted.given)
        position = guards.position(wanted.owner)
        for key in wanted.path[:-1]:
            position = guards.add(native.ITEM, position, key, wanted.label)
        return guards.add(native.ITEM, position, wanted.path[-1], wanted.label, native.NUMBER)


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    closed: bool,
    recompute: Recompute,
) -> tuple[Entry, list[Any]]:
    """The entry, and the objects that its guards find for this call."""
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise TraceError(
            f"{describe(locate())}: a compiled function cannot be called under torch.func or forward mode; "
            "call the function that it was made from"
        )
    with _one_at_a_time, _hidden_from_dynamo():
        job = _Capture(function, args, kwargs, closed)
        entry = job.entry
        entry.program = native.record(entry.name, job.body)
    entry.run = entry.program.run
    entry.results = Results(entry.program, entry.name, job.flags, recompute)
    objects = entry.check(args, kwargs)
    if isinstance(objects, int):
        raise TraceError(
            f"{describe(locate())}: `{entry.name}` changes `{entry.labels[objects]}` in a way that a "
            "compiled call cannot repeat. Make that change outside the function"
        )
    return entry, objects
