"""Traces one call of a function, as often as it takes to learn which shortcuts hold."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite import _private, _settings
from fulgurite._arrays import Arrays
from fulgurite._autograd import hooks
from fulgurite._autograd.graph import Graph
from fulgurite._autograd.tape import Recompute
from fulgurite._constants import tensors_in
from fulgurite._data import Data
from fulgurite._entry import Entry
from fulgurite._patches import Patches
from fulgurite._plan import Outcome, Plan
from fulgurite._proxy import Proxy, Unsupported, describe
from fulgurite._random import Randomness
from fulgurite._session import Session, turn_to_trace
from fulgurite._tracer import Lessons, Retrace, Tracer, can_cross
from fulgurite._watch import changes
from fulgurite._watch.observer import Observer
from fulgurite._watch.replay import proxies_in
from fulgurite._watch.surroundings import Surroundings


def _name_of(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() and name.isascii() else "function"


class _Attempt:
    """One run of the function. It is the observer's host."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, lessons: Lessons, closed: bool
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.lessons, self.closed = lessons, closed
        self.name, self.patches = _name_of(function), Patches()
        self.surroundings = Surroundings(self.patches.originals)
        self.unrepeatable = ""
        self.cached: list[Proxy] = []

    # What the observer reports.

    def refuse_draw(self, source: str) -> None:
        raise self.tracer.refusal(
            f"`{self.name}` draws from {source}, and every call would repeat that draw. Draw outside and "
            "pass in a tensor, or use PyTorch's random ops"
        )

    def cannot_repeat(self, action: str) -> None:
        self.unrepeatable = self.unrepeatable or f"{describe(self.tracer.where())}: it {action}"

    def hand_off(self, action: str) -> None:
        """That code runs now, on real tensors, and the trace's own ops only afterwards."""
        if (
            any(self.tracer.state(proxy).writes for proxy, _ in self.tracer.real.values())
            or self.tracer.graph.grads
        ):
            raise self.tracer.refusal(
                f"`{self.name}` {action}, which would not see what it has written to tensors"
            )
        self.session.has_handed_off = True
        self.cannot_repeat(action)

    def use_generator(self, method: str, args: list[Any]) -> Callable[[Any], None] | None:
        return self.randomness.use(method, args)

    def note_cached(self, result: Any) -> None:
        if proxies := proxies_in(result, self.surroundings):
            self.cached += proxies
            self.cannot_repeat("puts a tensor in a cache")

    def expect_array(self, array: Any) -> None:
        self.tracer.arrays.expected = array

    # Running.

    def _lift_arguments(self, given: Any) -> None:
        """These are the first inputs, in their order, which is that of an exported function's arguments."""
        if isinstance(given, torch.Tensor) and can_cross(given):
            self.tracer.identify(given)
        elif isinstance(given, dict | list | tuple) and tensors_in(given):
            self.surroundings.look_into(given)
            for item in given.values() if isinstance(given, dict) else given:
                self._lift_arguments(item)

    def _begin(self, recorder: native.Recorder) -> None:
        tracer = self.tracer = Tracer(recorder, self.surroundings, self.lessons)
        tracer.observer, tracer.graph = Observer(self.surroundings, self), Graph(tracer)
        tracer.data, tracer.arrays, tracer.scope.refuse = Data(tracer), Arrays(tracer), tracer.refusal
        self.randomness, self.session = Randomness(tracer), Session(tracer, self.patches)

        _settings.guard_usual(self.surroundings)
        self.surroundings.add_call(self.function, self.args, self.kwargs)
        self._lift_arguments((*self.args, *self.kwargs.values()))
        self.argument_count = len(tracer.inputs)
        if self.closed:
            tracer.observer.accesses.expose(self.args)
        else:
            self.surroundings.hold(self.function, "")
            tracer.observer.calls.call(self.function, list(self.args), self.kwargs)

    def _call(self) -> Any:
        """Runs the function, and then what must still be traced once it has returned."""
        tracer, settings, grad_enabled = self.tracer, _settings.lasting(), torch.is_grad_enabled()
        returned = self.function(*self.args, **self.kwargs)
        if torch.is_grad_enabled() != grad_enabled:
            tracer.later.append((torch.set_grad_enabled, (not grad_enabled,)))
        for name, now in _settings.lasting().items():
            if now != settings[name]:
                raise Unsupported(f"`{self.name}` changes {name}, and does not put it back")
        if _private.function_mode_count() != len(self.session.modes) + 1:
            raise Unsupported(f"`{self.name}` leaves a TorchFunctionMode on")
        if not tracer.ending:
            for application in tracer.graph.compiled[::-1]:  # as a later backward would run it
                application.confirm(grad_enabled=False, autocast=False)
            for sealed in tracer.graph.sealed:
                sealed.confirm()
        return returned

    def _run(self) -> Outcome:
        tracer, observer = self.tracer, self.tracer.observer
        try:
            returned = self.session.run(
                self._call if self.closed else functools.partial(observer.watch, self._call)
            )
        except Exception as error:
            if tracer.ending not in (None, error) and not self.closed:  # the error follows from ignoring that
                raise tracer.ending from None  # type: ignore[misc]
            raise
        finally:
            undone, tallies = changes.take_back(
                self.surroundings,
                observer.variable_tallies,
                lambda found: bool(proxies_in(found, self.surroundings)),
            )
            if self.randomness.callers_state is not None:
                torch.set_rng_state(self.randomness.callers_state)
        if tracer.ending:
            raise tracer.ending
        return Outcome(returned, undone, tallies, self.cached, self.randomness)

    def body(self, exporting: bool, recorder: native.Recorder) -> list[int]:
        self._begin(recorder)
        tracer = self.tracer
        try:
            outcome = self._run()
            _settings.guard(self.surroundings, tracer.observer.calls.settings)
            with _private.untraced():
                tracer.arrays.check()
                hooks.check_copies(tracer)
                tracer.check_inputs(self.session.has_handed_off)
                self.plan = Plan(self.name, tracer, outcome, exporting)
                return self.plan.handles
        except Unsupported as reason:
            raise tracer.refusal(str(reason)) from None


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    closed: bool,
    recompute: Recompute,
    *,
    exporting: bool = False,
    memory_budget: int = 0,
) -> tuple[Entry, list[Any]]:
    """The entry, and the objects that its guards stand for in this call."""
    _settings.refuse_obstacles()
    lessons = Lessons()

    # The caller may be under torch.compile, which would otherwise compile the tracer's own frames.
    callback = _private.set_dynamo_callback(None)
    try:
        with turn_to_trace():
            while True:
                attempt = _Attempt(function, args, kwargs, lessons, closed)
                try:
                    program = native.record(
                        attempt.name, functools.partial(attempt.body, exporting), memory_budget
                    )
                    break
                except Retrace:
                    continue
        entry = attempt.plan.entry(program, recompute)
    finally:
        _private.set_dynamo_callback(callback)
    entry.argument_count, entry.unrepeatable = attempt.argument_count, attempt.unrepeatable
    return entry, attempt.plan.guards.found
