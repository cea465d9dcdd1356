"""Traces one call of a function, as often as it takes to learn which shortcuts hold."""

import functools
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from fulgurite import _native as native
from fulgurite import _private, _settings
from fulgurite._arrays import Arrays
from fulgurite._autograd import hooks
from fulgurite._autograd.graph import Graph
from fulgurite._autograd.tape import Recompute
from fulgurite._constants import tensors_in
from fulgurite._data import Data
from fulgurite._entry import Entry
from fulgurite._options import Options
from fulgurite._patches import Patches
from fulgurite._plan import Outcome, Plan
from fulgurite._proxy import Proxy, Unsupported, describe
from fulgurite._random import Randomness
from fulgurite._session import Session, turn_to_trace
from fulgurite._sizes.named import recognized_in_pytorch
from fulgurite._tracer import Lessons, Retrace, Tracer, Unsettled, can_cross
from fulgurite._transforms import Transforms
from fulgurite._values.output import Output
from fulgurite._values.reader import Reader
from fulgurite._values.substitutions import Substitutions
from fulgurite._values.variables import Variables
from fulgurite._watch import changes, objects
from fulgurite._watch.observer import Observer
from fulgurite._watch.replay import proxies_in
from fulgurite._watch.surroundings import Surroundings


def _name_of(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() and name.isascii() else "function"


def _line_of(error: Exception) -> str:
    """The user's innermost line that it has passed through."""
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not objects.is_library(frame.f_globals.get("__name__"))
    ]
    return describe(lines[-1] if lines else (None, 0))


class _Attempt:
    """One run of the function. It is the observer's host."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, lessons: Lessons, options: Options
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.lessons, self.options, self.closed = lessons, options, options.closed
        self.name, self.patches = _name_of(function), Patches()
        self.surroundings = Surroundings(self.patches.originals)
        self.unrepeatable = ""
        if lessons.first_hook_number is not None:
            RemovableHandle.next_id = lessons.first_hook_number
        self.first_hook_number = RemovableHandle.next_id
        self.cached: list[Proxy] = []

    # What the observer reports.

    def refuse_draw(self, source: str) -> None:
        reason = (
            f"`{self.name}` draws from {source}, and every call would repeat that draw. Draw outside and "
            "pass in a tensor, or use PyTorch's random ops"
        )
        if not self.options.examining:
            raise self.tracer.refusal(reason)
        self.tracer.refusals.append(f"{describe(self.tracer.where())}: {reason}")

    def cannot_repeat(self, action: str, has_effect: bool = True) -> None:
        """An effect is best not made by a trace, which may be abandoned or may hand it a proxy."""
        if has_effect and not self.options.strict:
            raise self.tracer.reader.give_up(f"{action}, which no guard can cover", may_pass=True)
        self.unrepeatable = self.unrepeatable or f"{describe(self.tracer.where())}: it {action}"

    def hand_off(self, action: str) -> None:
        """That code runs now, on real tensors, and the trace's own ops only afterwards."""
        self.cannot_repeat(action)
        if (
            any(self.tracer.state(proxy).writes for proxy, _ in self.tracer.real.values())
            or self.tracer.graph.grads
        ):
            raise self.tracer.refusal(
                f"`{self.name}` {action}, which would not see what it has written to tensors"
            )
        self.session.has_handed_off = True
        self.bypass_sizes()

    def bypass_sizes(self) -> None:
        self.tracer.sizes.are_bypassed = True

    def use_generator(self, method: str, args: list[Any]) -> Callable[[Any], None] | None:
        return self.randomness.use(method, args)

    def note_cached(self, result: Any) -> None:
        if proxies := proxies_in(result, self.surroundings):
            self.cached += proxies
            self.cannot_repeat("puts a tensor in a cache", has_effect=False)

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
        tracer = self.tracer = Tracer(recorder, self.surroundings, self.lessons, self.options)
        tracer.reader, tracer.transforms = Reader(tracer), Transforms(tracer)
        tracer.output, tracer.scope.before_showing = Output(tracer), tracer.reader.before_showing
        tracer.observer, tracer.graph = Observer(self.surroundings, self), Graph(tracer)
        tracer.data, tracer.arrays, tracer.scope.refuse = Data(tracer), Arrays(tracer), tracer.refusal
        self.randomness = tracer.randomness = Randomness(tracer)
        self.session, self.variables = Session(tracer, self.patches), Variables(tracer)

        _settings.guard_usual(self.surroundings)
        self.surroundings.add_call(self.function, self.args, self.kwargs)
        self._lift_arguments((*self.args, *self.kwargs.values()))
        self.argument_count = len(tracer.inputs)
        tracer.observer.substitutions = Substitutions(tracer)
        if not self.options.strict:
            self.surroundings.vary = self.variables.vary
            self.args, self.kwargs = self.variables.among_arguments()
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
            tracer.output.finish()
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
        else:
            tracer.arrays.find_conflict()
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

    def _check_sizes(self) -> None:
        tracer = self.tracer
        if tracer.sizes.are_bypassed:
            tracer.sizes.fix([proxy for proxy, _ in tracer.real.values()])
        labels = [each.label for each in tracer.inputs]
        for label in () if self.closed else self.options.declared.sizes:
            if label not in labels:
                raise ValueError(
                    f"`sizes` names dims of `{label}`, but the tensors that `{self.name}` is given are "
                    + (", ".join(f"`{each}`" for each in labels[: self.argument_count]) or "none")
                )

    def body(self, recorder: native.Recorder) -> list[int]:
        self._begin(recorder)
        tracer = self.tracer
        try:
            outcome = self._run()
            _settings.guard(self.surroundings, tracer.observer.calls.settings)
            with _private.untraced():
                self.variables.learn_from(outcome.changes)
                tracer.reader.check_shared()
                tracer.transforms.refuse_tangents_in([proxy for proxy, _ in tracer.real.values()])
                tracer.arrays.check()
                hooks.check_copies(tracer)
                tracer.check_inputs(self.session.has_handed_off)
                self._check_sizes()
                self.plan = Plan(self.name, tracer, outcome)
                return self.plan.handles
        except Unsupported as reason:
            raise tracer.refusal(str(reason)) from None

    def _record(self) -> native.Program:
        try:
            with recognized_in_pytorch():
                return native.record(
                    self.name, self.body, self.options.memory_budget or 0, self.lessons.naming.memory
                )
        finally:
            self.tracer.sizes.finish()

    def record(self) -> native.Program:
        """An error may come from a named size or a deferred value, where only a real one will do."""
        naming = self.lessons.naming
        try:
            program = self._record()
        except Unsettled:
            if naming.memory.blames_inputs() and naming.learn(has_measured=False):
                raise Retrace from None
            raise
        except Exception as error:
            reader, is_strict = self.tracer.reader, self.options.strict
            if naming.learn(self.tracer.sizes.are_measured and not is_strict):
                raise Retrace from None
            if reader.variables:
                self.lessons.fixed_numbers.update(each.label for each in reader.variables)
                raise Retrace from None
            if reader.has_deferred and not is_strict and not isinstance(error, native.TraceError):
                raise Unsettled(f"{_line_of(error)}: this code cannot take a deferred value", True) from error
            self.tracer.output.flush()
            raise
        naming.succeed(self.tracer.sizes.are_used)
        self.tracer.output.flush()
        return program


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: Options,
    recompute: Recompute,
    lessons: Lessons,
) -> tuple[Entry, list[Any]]:
    """The entry, and the objects that its guards stand for in this call. It adds to the lessons."""
    _settings.refuse_obstacles()

    # The caller may be under torch.compile, which would otherwise compile the tracer's own frames.
    callback = _private.set_dynamo_callback(None)
    try:
        with turn_to_trace():
            lessons.naming.begin_call()
            while True:
                attempt = _Attempt(function, args, kwargs, lessons, options)
                try:
                    program = attempt.record()
                    break
                except Retrace:
                    continue
                except (native.TraceError, Unsettled) as ending:
                    for refusal in attempt.tracer.refusals:
                        ending.add_note(refusal)
                    raise
        entry = attempt.plan.entry(program, recompute)
    finally:
        _private.set_dynamo_callback(callback)
    entry.first_hook_number = attempt.first_hook_number
    entry.argument_count, entry.unrepeatable = attempt.argument_count, attempt.unrepeatable
    return entry, attempt.plan.guards.found
