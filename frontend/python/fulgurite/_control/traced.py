"""Records `scan`, `while_loop` and `cond`. Their functions take and give flat lists of tensors."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fulgurite._autograd import hooks
from fulgurite._control.body import Body, Function, plain, trace_body
from fulgurite._proxy import Proxy
from fulgurite._tracer import NestedTrace, Tracer, Value, current


@contextlib.contextmanager
def _recording(name: str) -> Iterator[Tracer]:
    tracer = current()
    tracer.graph.note_effect()  # two rehearsals of a loop cannot be compared
    with tracer.as_user(False), tracer.lowering(name):
        yield tracer


def _close(
    tracer: Tracer, bodies: dict[str, Body], stand_ins: Sequence[Proxy]
) -> tuple[list[NestedTrace], list[Value]]:
    """The op's functions, and its `captured`: all that any of them uses from outside."""
    own = [each.trace_handle for each in stand_ins]
    outer = {
        x.trace_handle: x for body in bodies.values() for x in body.captured if x.trace_handle not in own
    }
    functions = [tracer.recorder.function(body.ops, name, [*own, *outer]) for name, body in bodies.items()]
    return [NestedTrace(each) for each in functions], [Value(x) for x in outer.values()]


class _Steps:
    """What the functions of a loop are called with.

    The body's Python may ask whether a carry requires grad, as an autograd.Function does. So each stand-in
    has the history of what it stands for. If a step gives a carry a history that it did not have, the body is
    traced again with that. Each round but the last does so for one more carry, so this ends."""

    def __init__(self, tracer: Tracer, carries: Sequence[Tensor], xs: Sequence[Tensor]) -> None:
        self.tracer = tracer
        self.carries, self.xs = [plain(tracer, x) for x in carries], [plain(tracer, x) for x in xs]
        self._histories: dict[int, list[Proxy]] = {}  # by carry: what else a later step's may come from
        self._knows_of_writes = False

    def _stand_ins(self) -> list[Proxy]:
        record = self.tracer.record
        with torch.enable_grad():
            models = [
                *self.carries,
                *[record("select", x, 0, 0) if x.shape[0] else x.sum(0, dtype=x.dtype) for x in self.xs],
            ]
            for place, others in self._histories.items():
                models[place] = record("tie", models[place], others or [record("new_leaf", models[place])])
            return [record("clone", record("contiguous", x)) for x in models]

    def _learn_from(self, bodies: dict[str, Body], stand_ins: list[Proxy]) -> bool:
        """Whether a later step would find something changed that its Python can ask about."""
        state, has_learned = self.tracer.state, False
        own = {each.trace_handle for each in stand_ins}
        outer = [*self.carries, *self.xs, *[x for x in bodies["body"].captured if x.trace_handle not in own]]
        for place, (carry, flag) in enumerate(zip(self.carries, bodies["body"].requires_grad, strict=False)):
            if flag and carry.is_floating_point() and not state(stand_ins[place]).requires_grad:
                self._histories[place], has_learned = [x for x in outer if state(x).requires_grad], True
        if not self._knows_of_writes and any(body.may_write_outside for body in bodies.values()):
            self.tracer.scope.constants.forget()
            self._knows_of_writes = has_learned = True
        return has_learned

    def trace(self, **functions: Function) -> tuple[list[NestedTrace], list[Value]]:
        recorder = self.tracer.recorder
        while True:
            mark, stand_ins = recorder.nest(), self._stand_ins()
            bodies = {name: trace_body(self.tracer, each, stand_ins) for name, each in functions.items()}
            closed = None if self._learn_from(bodies, stand_ins) else _close(self.tracer, bodies, stand_ins)
            recorder.cut(mark, [])
            if closed:
                return closed


def _record(tracer: Tracer, name: str, *args: Any, captured: list[Value]) -> tuple[Tensor, ...]:
    made: tuple[Proxy, ...] = tracer.record(name, *args, captured=captured)
    for each in made:
        each.trace_birth = tracer.where(), name
        if each.trace_birth in tracer.lessons.hooked_births and not tracer.state(each).is_leaf:
            hooks.make_hookable(tracer, each, collections.OrderedDict())
    return made


def scan(
    body: Function, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool = False
) -> tuple[Tensor, ...]:
    with _recording("scan") as tracer:
        functions, captured = _Steps(tracer, carries, xs).trace(body=body)
        return _record(tracer, "scan", *functions, carries, xs, length, reverse, captured=captured)


def while_loop(
    condition: Callable[..., Any], body: Function, carries: Sequence[Tensor], max_steps: int | None = None
) -> tuple[Tensor, ...]:
    def test(*given: Tensor) -> list[Tensor]:
        answer = condition(*given)
        return [
            answer
            if isinstance(answer, Tensor)
            else current().record("full", [], bool(answer), dtype=torch.bool)
        ]

    with _recording("while_loop") as tracer:
        functions, captured = _Steps(tracer, carries, []).trace(condition=test, body=body)
        return _record(tracer, "while_loop", *functions, carries, max_steps, captured=captured)


def cond(predicate: Tensor, if_true: Function, if_false: Function) -> tuple[Tensor, ...]:
    """The branches take no arguments. They capture their operands, which so keep their flags and aliases."""
    with _recording("cond") as tracer:
        bodies = {}
        for name, branch in (("if_true", if_true), ("if_false", if_false)):
            bodies[name] = trace_body(tracer, branch, [])
            if bodies[name].may_write_outside:
                tracer.scope.constants.forget()
        functions, captured = _close(tracer, bodies, [])
        return _record(tracer, "cond", predicate, *functions, captured=captured)
