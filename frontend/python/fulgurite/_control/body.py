"""Traces one function of a loop or a branch, and cuts its ops out of the trace.

The tensors that it made are gone after that. So this takes them out of the tracer's tables, and refuses a
body that leaves autograd's state other than it found it: the next step would start from another state than
the one that was traced.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _settings
from fulgurite._autograd import hooks
from fulgurite._autograd.functions import Sealed
from fulgurite._control.effects import refusal
from fulgurite._proxy import PlainProxy, Proxy, Unsupported
from fulgurite._tracer import Tracer

Function = Callable[..., Sequence[Tensor]]


class Body(NamedTuple):
    ops: int  # the compiler's excerpt
    captured: list[Proxy]  # what it uses from outside, with the stand-ins for its arguments
    requires_grad: list[bool]  # by result
    may_write_outside: bool


def plain(tracer: Tracer, tensor: Tensor) -> Proxy:
    """For what goes into a loop, or comes out of a body."""
    if type(tensor) not in (Tensor, torch.nn.Parameter, PlainProxy):
        raise Unsupported(f"a {type(tensor).__name__} would lose its class; pass a plain tensor")
    return tracer.lift(tensor)


def _modes() -> dict[str, object]:
    return _settings.lasting() | {"grad mode": torch.is_grad_enabled()}


class _Before:
    """The tracer's tables as a body finds them."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, graph = tracer, tracer.graph
        with torch.enable_grad():  # else the body would be the first to ask for these, and would own them
            for binding in tracer.data.bindings.values():
                tracer.data.readable(binding.owner)
        self.first_proxy, self.modes, self.later = tracer.proxy_count, _modes(), len(tracer.later)
        self.bindings, self.grads, self.attached = (
            dict(tracer.data.bindings),
            dict(graph.grads),
            self._attached(),
        )
        self.joints, self.copies, self.compiled = len(graph.joints), len(graph.copies), list(graph.compiled)
        self.stand_ins = dict(tracer.stand_ins)

    def _is_outer(self, proxy: Proxy) -> bool:
        return proxy.trace_number < self.first_proxy or id(proxy) in self.tracer.real

    def _attached(self) -> Any:
        """The hooks of the tensors from outside, and which of those tensors are to get a `grad`."""
        graph = self.tracer.graph
        return (
            {key: list(each) for key, (owner, each) in graph.hooks.items() if self._is_outer(owner)},
            [key for key, owner in graph.receivers.items() if self._is_outer(owner)],
            [id(original) for original, _, _ in graph.copies if self._is_outer(original)],
        )

    def _refuse(self, action: str, advice: str = "Do that outside it") -> None:
        raise refusal(self.tracer, action, advice=advice)

    def check(self) -> None:
        tracer = self.tracer
        for name, now in _modes().items():
            if now != self.modes[name]:
                self._refuse(f"changes {name}", "Put it back before the body returns")
        if len(tracer.later) > self.later:
            self._refuse("steps a scheduler, or goes backward into a graph from before the call")
        if any(each is not self.bindings.get(key) for key, each in tracer.data.bindings.items()):
            self._refuse("assigns to a tensor's `data`")
        if self._attached() != self.attached:
            self._refuse("hooks a tensor from outside it, or changes whether that gets a `grad`")
        for joint in tracer.graph.joints[self.joints :]:
            name = joint.application.function.__name__
            self._refuse(
                f"has {'a hook' if name == 'Hooked' else f'`{name}.backward`'}, which must run in Python",
                "Have it only compute gradients, from what was saved",
            )
        self._check_stand_ins()
        self._check_grads()

    def _check_stand_ins(self) -> None:
        for key, now in self.tracer.stand_ins.items():
            tensor, proxy = now
            is_traced = isinstance(tensor, Proxy) and tensor.trace_scope is self.tracer.scope
            was_there = key in self.stand_ins or (is_traced and self._is_outer(tensor))
            if was_there and now is not self.stand_ins.get(key) and not self._is_outer(proxy):
                self._refuse(
                    "reshapes or detaches, in place, a tensor that it did not make",
                    "Use the op without the underscore",
                )

    def _check_grads(self) -> None:
        tracer, graph = self.tracer, self.tracer.graph
        left, graph.grads = graph.grads, self.grads
        for owner, grad in left.values():
            if self._is_outer(owner) and grad is not graph.grad(owner):
                label = tracer.surroundings.label(tracer.real_of(owner))
                self._refuse(
                    f"leaves another `grad` in `{label}` than it found",
                    "Call zero_grad() before the loop and at the end of the body, or use torch.autograd.grad",
                )

    def forget_inner_tensors(self) -> None:
        graph = self.tracer.graph
        for application in [each for each in graph.compiled if each not in self.compiled]:
            application.confirm(grad_enabled=False, autocast=False)
            graph.compiled.remove(application)
            graph.sealed.append(Sealed(application))
        hooks.check_copies(self.tracer)
        del graph.copies[self.copies :]
        graph.hooks = {key: each for key, each in graph.hooks.items() if self._is_outer(each[0])}
        graph.receivers = {key: each for key, each in graph.receivers.items() if self._is_outer(each)}


def trace_body(tracer: Tracer, function: Function, arguments: Sequence[Proxy]) -> Body:
    recorder, before = tracer.recorder, _Before(tracer)
    mark, writes = recorder.nest(), recorder.effects()[1]
    try:
        returned = function(*arguments)
    except Unsupported:
        raise
    except Exception as error:  # to catch it would be to assume that the body runs
        tracer.end_with(error)
        raise
    results = [plain(tracer, each) for each in returned]
    before.check()
    before.forget_inner_tensors()

    handles = [each.trace_handle for each in results]
    captured = [tracer.proxy(each) for each in recorder.captured(mark, handles)]
    requires_grad = [tracer.state(each).requires_grad for each in results]
    may_write_outside = recorder.effects()[1] > writes and any(tracer.state(x).writes for x in captured)
    return Body(recorder.cut(mark, handles), captured, requires_grad, may_write_outside)
