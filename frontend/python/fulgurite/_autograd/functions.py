"""A torch.autograd.Function inside a trace. Its forward is traced in place, with grad mode off.

Its backward is Python that PyTorch would run later, and that may do anything. Most only compute gradients
from what was saved. So the backward is first *rehearsed*: traced at once, into a `custom` op that the
compiler fuses like any other. When its time comes it is rehearsed again, and must give the same ops. If it
does not, or has any effect, the trace starts again with a joint in that place, where the backward runs just
when PyTorch would run it.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
import torch.utils.checkpoint
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._autograd.context import ONCE_DIFFERENTIABLE, Context, Like, overwritten, run_backward
from fulgurite._autograd.graph import Gradients, Impure, Joint
from fulgurite._proxy import Proxy
from fulgurite._tracer import NestedTrace, Retrace, Tracer, Value, current
from fulgurite._transforms import refuse_custom_backward
from fulgurite._watch.surroundings import Entry, Place


class Rehearsal(NamedTuple):
    ops: list[Any]  # for comparing it with another
    has_gradient: list[bool]  # by input
    captured: list[Proxy]  # the other tensors that it reads

    # (inputs, the outputs' elements, captured, outputs, cotangents) -> a gradient for each of the first three
    trace: NestedTrace


def backward_key(function: type) -> object:
    """What a Function is known by in the next attempt at a trace. Its class will not do, since the traced
    code may define that anew each time, as Dynamo's graphs do."""
    methods = [inspect.unwrap(getattr(function, name)) for name in ("backward", "vjp")]
    return tuple(getattr(method, "__code__", type(method)) for method in methods)


def _numbered(log: list[Any], own: list[Proxy]) -> list[Any]:
    """The ops, with the values that they made known by their order, rather than by their addresses."""
    numbers = {proxy.trace_handle: index for index, proxy in enumerate(own)}

    def convert(given: Any) -> Any:
        if isinstance(given, list):
            return [convert(item) for item in given]
        is_own = isinstance(given, tuple) and given[0] == native.ARG_TENSOR and given[1] in numbers
        return ("own", numbers[given[1]]) if is_own else repr(given)

    ops = []
    for name, args, keywords, autocast, made in log:
        ops.append((name, convert(args), keywords, autocast))
        for each in made:
            numbers.setdefault(each[0], len(numbers))
    return ops


class Application:
    """One call of `apply` whose results require grad."""

    marker: Proxy  # a gradient reaches this if it reaches any of the results

    def __init__(self, tracer: Tracer, context: Context, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.tracer, self.context, self.function = tracer, context, context.traced_node.function
        self.inputs, self.outputs = [tracer.lift(x) for x in inputs], [tracer.lift(y) for y in outputs]
        self.reads: list[tuple[Place, Entry]] = []  # the Python state that the backward has read

        # An output that was saved is known by its place, since the forward's own tensor has no history.
        places = {id(y): place for place, y in enumerate(outputs)}
        self.saved: list[Tensor | int | None] = [places.get(id(x), x) for x in context.traced_node.saved]
        self.results: list[Tensor] = []
        self._versions: list[int] = []

    def saved_tensors(self, results: Sequence[Tensor]) -> list[Tensor | None]:
        return [results[each] if isinstance(each, int) else each for each in self.saved]

    def _versions_now(self) -> list[int]:
        states = [self.tracer.state(x) for x in self.saved_tensors(self.results) if x is not None]
        return [state.writes - self.tracer.data.unversioned_writes[state.memory] for state in states]

    def keep(self, results: list[Tensor]) -> None:
        self.results = results
        self._versions = self._versions_now()

    def is_overwritten(self) -> bool:
        return self._versions_now() != self._versions

    def run_now(self, cotangents: Gradients) -> Gradients:
        if self.is_overwritten():
            raise overwritten(self.context)
        with self.tracer.as_user():
            return run_backward(self.context, self.saved_tensors(self.results), cotangents)

    # Compiling the backward ahead.

    def give_up(self) -> NoReturn:
        self.tracer.lessons.stepwise_backwards.add(backward_key(self.function))
        self.tracer.retrace()

    def _placeholders(self, likes: list[Proxy]) -> list[Proxy]:
        return [self.tracer.proxy(self.tracer.recorder.placeholder(like.trace_handle)) for like in likes]

    @contextlib.contextmanager
    def _without_effects(self) -> Iterator[None]:
        tracer, graph = self.tracer, self.tracer.graph
        surroundings, observer = tracer.surroundings, tracer.observer

        def note(place: Place, entry: Entry) -> None:
            if not place.is_library:
                self.reads.append((place, entry))

        def effects() -> tuple[int, ...]:
            return surroundings.write_count, observer.store_count, len(tracer.later)

        before, ending = effects(), tracer.ending
        graph.is_rehearsing = True
        surroundings.listeners.append(note)
        try:
            yield
            is_pure = effects() == before and tracer.ending is ending
        except (Impure, Retrace, Exception):  # whatever is wrong will show again when it really runs
            is_pure = False
        finally:
            graph.is_rehearsing = False
            surroundings.listeners.remove(note)
        if not is_pure:
            tracer.ending = ending
            self.give_up()

    def _rehearse(self, grad_enabled: bool, autocast: bool) -> Rehearsal:
        tracer, recorder, node = self.tracer, self.tracer.recorder, self.context.traced_node
        if node.hooks or node.prehooks or (len(self.outputs) > 1 and not node.materializes):
            self.give_up()
        mark = recorder.nest()
        with self._without_effects(), tracer.logging() as (log, made), torch.enable_grad():
            given, passed, results, cotangents = map(self._placeholders, (self.inputs, *[self.outputs] * 3))
            own = [*given, *passed, *results, *cotangents]
            stand_ins = {id(x): each for x, each in zip(self.inputs, given, strict=True)}
            saved = [
                x if x is None else stand_ins.get(id(tracer.lift(x)), x) for x in self.saved_tensors(results)
            ]
            seeds = [each.clone() for each in cotangents]
            is_once = getattr(self.function.backward, "__code__", None) is ONCE_DIFFERENTIABLE
            with (
                torch.set_grad_enabled(grad_enabled and not is_once),
                torch.autocast("cpu", enabled=autocast),
                tracer.as_user(),
            ):
                gradients = run_backward(self.context, saved, seeds)
            has_gradient = [each is not None for each in gradients]
            filled = [
                torch.zeros_like(x) if each is None else each
                for each, x in zip(gradients, given, strict=True)
            ]
            returned = [tracer.lift(each).trace_handle for each in filled]
            captured = [tracer.proxy(each) for each in recorder.captured(mark, returned)]
            log.append(("return", [(native.ARG_TENSOR, each) for each in returned], [], None, []))
            ops = [_numbered(log, own), [(x.trace_handle, tracer.state(x).writes) for x in captured]]
            returned += [tracer.lift(torch.zeros_like(x)).trace_handle for x in passed + captured]
            parameters = [x.trace_handle for x in (*given, *passed, *captured, *results, *cotangents)]
            trace = NestedTrace(recorder.unnest(mark, parameters, returned))  # which refuses writes and draws
        del given, passed, results, cotangents, own, stand_ins, saved, seeds, gradients, filled
        kept = {*map(id, captured), *tracer.real}
        if any(each() is not None and id(each()) not in kept for each in made):
            self.give_up()  # it has left a tensor somewhere
        return Rehearsal(ops, has_gradient, captured, trace)

    def compile(self) -> list[Proxy]:
        """Gives the results. The rehearsal is in grad mode, so that it can be differentiated in turn."""
        tracer, recorder = self.tracer, self.tracer.recorder
        self.rehearsal = rehearsal = self._rehearse(grad_enabled=True, autocast=False)
        if not any(rehearsal.has_gradient):
            self.give_up()

        # An input that gets None must stay without a gradient, where zeros would let an optimizer decay it.
        inputs = [
            x if has else x.detach() for x, has in zip(self.inputs, rehearsal.has_gradient, strict=True)
        ]
        with_history = {x.trace_handle for x in inputs if isinstance(x, Proxy)}
        others = [x if x.trace_handle in with_history else x.detach() for x in rehearsal.captured]
        self.marker = tracer.record(
            "clone", next(x for x, has in zip(inputs, rehearsal.has_gradient, strict=True) if has)
        )
        inputs[rehearsal.has_gradient.index(True)] = self.marker
        operands = [tracer.lift(x) for x in (*inputs, *[y.detach() for y in self.outputs], *others)]

        mark, parameters = recorder.nest(), self._placeholders(operands)
        copies = [tracer.lift(x.clone()).trace_handle for x in parameters[len(inputs) :][: len(self.outputs)]]
        forward = NestedTrace(recorder.unnest(mark, [x.trace_handle for x in parameters], copies))
        tracer.graph.compiled.append(self)
        return list(tracer.record("custom", operands, self.function.__name__, forward, rehearsal.trace))

    def confirm(self, grad_enabled: bool, autocast: bool | None = None) -> None:
        with self.tracer.as_user(False):
            autocast = torch.is_autocast_enabled("cpu") if autocast is None else autocast
            if self.is_overwritten() or self._rehearse(grad_enabled, autocast).ops != self.rehearsal.ops:
                self.give_up()

    def cut(self) -> list[Proxy]:
        """Gives the results, made from the leaves of a new joint."""
        record = self.tracer.record
        leaves = [record("new_leaf", record("detach", y)) for y in self.outputs]
        self.tracer.graph.joints.append(Joint(self, [record("clone", Value(x)) for x in self.inputs], leaves))
        return [record("clone", leaf) for leaf in leaves]


class Sealed:
    """An application in the body of a loop or a branch. Its tensors are gone, so its backward cannot be
    rehearsed again. Instead, the Python state that it read must stay as it was."""

    def __init__(self, application: Application) -> None:
        self.tracer, self.name, self.reads = (
            application.tracer,
            application.function.__name__,
            application.reads,
        )
        self._found = [native.find(how, place.found, key) for place, (how, key) in self.reads]

    def confirm(self) -> None:
        for (place, (how, key)), earlier in zip(self.reads, self._found, strict=True):
            if (how, key) in place.written and native.find(how, place.found, key) is not earlier:
                raise self.tracer.refusal(
                    f"`{self.name}.backward` is in a loop or a branch, and reads `{key}`, which has changed "
                    "since. Keep what a backward needs on its ctx"
                )


def _run_forward(cls: Any, context: Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with torch.no_grad():
        if not _private.has_setup_context(cls):
            return cls.forward(context, *args, **kwargs)
        returned = cls.forward(*args)
        cls.setup_context(context, args, returned)
        return returned


def _like(x: Any, has_gradient: bool) -> Like | None:
    return Like(x.shape, x.dtype, has_gradient) if isinstance(x, Tensor) else None


def _give_history(tracer: Tracer, context: Context, args: tuple[Any, ...], outputs: list[Any]) -> list[Any]:
    node = context.traced_node
    node.inputs = [_like(x, needed) for x, needed in zip(args, context.needs_input_grad, strict=True)]
    node.outputs = [
        _like(
            y,
            isinstance(y, Tensor)
            and (y.is_floating_point() or y.is_complex())
            and all(y is not each for each in node.plain),
        )
        for y in outputs
    ]
    places = [place for place, like in enumerate(node.outputs) if like and like.has_gradient]
    inputs = [x for x, needed in zip(args, context.needs_input_grad, strict=True) if needed]
    application = Application(tracer, context, inputs, [outputs[place] for place in places])
    dirty = node.dirty
    node.saved = node.plain = node.dirty = ()
    outputs = [
        y.detach() if isinstance(y, Tensor) and place not in places else y for place, y in enumerate(outputs)
    ]
    if not places:
        return outputs
    is_stepwise = backward_key(node.function) in tracer.lessons.stepwise_backwards
    with tracer.lowering(node.function.__name__):
        refuse_custom_backward(tracer, node.function.__name__, inputs, is_stepwise)
    for place, result in zip(
        places, application.cut() if is_stepwise else application.compile(), strict=True
    ):
        is_dirty = any(outputs[place] is each for each in dirty)
        outputs[place] = outputs[place].copy_(result) if is_dirty else result
        tracer.graph.nodes[id(tracer.identify(outputs[place]))] = tracer.identify(outputs[place]), application
    application.keep([outputs[place] for place in places])
    return outputs


def apply(original: Callable[..., Any] | None, cls: Any, *args: Any, **kwargs: Any) -> Any:
    tracer = current()
    if cls is torch.utils.checkpoint.CheckpointFunction:
        # As with any Function, only its arguments can give its results a history.
        has_history = any(isinstance(x, Tensor) and x.requires_grad for x in args[2:])
        with tracer.checkpointing(), torch.set_grad_enabled(has_history and torch.is_grad_enabled()):
            return args[0](*args[2:])
    for name in ("forward", "setup_context", "backward", "vjp"):
        tracer.surroundings.inherited(cls, name)
    with tracer.as_user(False):
        if _private.has_setup_context(cls):
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {}
        is_recorded = torch.is_grad_enabled()
        needs_grad = tuple(
            isinstance(x, Tensor)
            and ((is_recorded and x.requires_grad) or tracer.transforms.differentiates(x))
            for x in args
        )
        context = Context(cls, needs_grad)
    returned = _run_forward(cls, context, args, kwargs)
    if not any(context.needs_input_grad):
        return returned
    tracer.graph.note_effect()
    with tracer.as_user(False):
        outputs = _give_history(
            tracer, context, args, list(returned) if isinstance(returned, tuple) else [returned]
        )
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def forward(owner: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An `apply` that was bound before tracing began is PyTorch's own, which calls this with both modes
    off."""
    if _private.is_forward_grad_enabled() or torch.is_inference_mode_enabled():
        return original(*args, **kwargs)
    if args and isinstance(args[0], torch.autograd.function.FunctionCtx):
        owner, args = _private.function_of(args[0]), args[1:]
    tracer = current()
    grad_enabled = tracer.grad_enabled
    try:
        with _private.forward_grad_mode(True), torch.set_grad_enabled(grad_enabled):
            return apply(original, owner, *args, **kwargs)
    finally:
        tracer.grad_enabled = grad_enabled
