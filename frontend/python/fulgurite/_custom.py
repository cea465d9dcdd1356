"""A torch.autograd.Function inside a trace. Its forward is traced in place, with grad mode off. A `custom` op
then passes the results through, and holds the trace of the backward."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from fulgurite._tracer import NestedTrace, Proxy, Scope, Tracer, Unsupported, current


class Context:
    """What the Function gets as `ctx`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self.plain_results: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.plain_results += tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        raise Unsupported("an autograd.Function that writes to its input cannot be compiled; return a copy")

    def save_for_forward(self, *tensors: Tensor) -> None:
        """Forward mode does not reach compiled code."""

    def set_materialize_grads(self, value: bool) -> None:
        """An absent gradient is always zeros, which a backward must accept either way."""


class _Nest:
    """A nested trace. Any tensor of the outer one that it uses becomes a parameter."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.scope = tracer, Scope(tracer.scope)
        self.parameters: list[Proxy] = []
        self.results: list[Tensor] = []
        self.made = NestedTrace(0)

    def add(self, likes: list[Proxy]) -> list[Proxy]:
        return [self.tracer.proxy(self.tracer.recorder.placeholder(like.handle)) for like in likes]

    def captured(self) -> list[tuple[Proxy, Proxy]]:
        pairs = self.scope.stand_ins.values()
        outer = self.scope.outer
        return [(used, inner) for used, inner in pairs if isinstance(used, Proxy) and used.scope is outer]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        tracer, recorder = self.tracer, self.tracer.recorder
        outer = recorder.nest()
        with tracer.entering(self.scope), torch.enable_grad():
            try:
                yield
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    recorder.unnest(outer, [], [])
                raise
            results = [tracer.lift(result).handle for result in self.results]
            self.made.handle = recorder.unnest(outer, [each.handle for each in self.parameters], results)


def _run_forward(cls: Any, context: Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with torch.no_grad():
        if not torch.autograd.function._is_setup_context_defined(cls.setup_context):
            return cls.forward(context, *args, **kwargs)
        returned = cls.forward(*args, **kwargs)
        cls.setup_context(context, (*args, *kwargs.values()), returned)
        return returned


def _fit(gradient: Tensor | None, owner: Tensor) -> Tensor:
    return torch.zeros_like(owner) if gradient is None else gradient.sum_to_size(owner.shape).to(owner.dtype)


def apply(original: Callable[..., Any], cls: Any, *args: Any, **kwargs: Any) -> Any:
    if cls is torch.utils.checkpoint.CheckpointFunction:  # what to keep for backward is the compiler's choice
        return args[0](*args[2:])
    tracer = current()
    context = Context(
        tuple(torch.is_grad_enabled() and isinstance(x, Tensor) and x.requires_grad for x in args)
    )
    returned = _run_forward(cls, context, args, kwargs)
    if not any(context.needs_input_grad):
        return returned

    everything = list(returned) if isinstance(returned, tuple) else [returned]
    places = [
        place
        for place, x in enumerate(everything)
        if isinstance(x, Tensor)
        and x.is_floating_point()
        and all(x is not plain for plain in context.plain_results)
    ]
    inputs = [tracer.lift(x) for x, needed in zip(args, context.needs_input_grad, strict=True) if needed]
    outputs = [tracer.lift(everything[place]) for place in places]
    detached = [tracer.lift(x.detach()) for x in outputs]
    saved = [None if x is None else tracer.lift(x) for x in context.saved_tensors]

    backward = _Nest(tracer)
    with backward.recording():
        given, passed, results, cotangents = map(backward.add, (inputs, detached, outputs, outputs))
        known = {id(outer): inner for outer, inner in zip(outputs + inputs, results + given, strict=True)}
        context.saved_tensors = tuple(known.get(id(x), x) for x in saved)
        seeds = [torch.zeros_like(x) if isinstance(x, Tensor) else None for x in everything]
        for place, cotangent in zip(places, cotangents, strict=True):
            seeds[place] = cotangent.clone()
        gradients = cls.backward(context, *seeds)
        gradients = gradients if isinstance(gradients, tuple) else (gradients,)
        if len(gradients) < len(args):
            raise RuntimeError(
                f"{cls.__name__}.backward returned {len(gradients)} gradients for {len(args)} inputs"
            )
        wanted = [
            gradient for gradient, needed in zip(gradients, context.needs_input_grad, strict=False) if needed
        ]
        backward.results = [_fit(gradient, x) for gradient, x in zip(wanted, given, strict=True)]
        others, held = (
            [outer for outer, _ in backward.captured()],
            [inner for _, inner in backward.captured()],
        )
        backward.results += [torch.zeros_like(x) for x in passed + held]
        backward.parameters = given + passed + held + results + cotangents

    operands = inputs + detached + [tracer.lift(x.detach()) for x in others]
    forward = _Nest(tracer)
    with forward.recording():
        forward.parameters = forward.add(operands)
        forward.results = [x.clone() for x in forward.parameters[len(inputs) :][: len(outputs)]]

    for place, result in zip(
        places, tracer.apply("custom", operands, cls.__name__, forward.made, backward.made), strict=True
    ):
        everything[place] = result
    return tuple(everything) if isinstance(returned, tuple) else everything[0]


def forward(owner: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An `apply` that was bound before tracing began is PyTorch's own, which calls this with both modes
    off."""
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return original(*args, **kwargs)
    if args and isinstance(args[0], torch.autograd.function.FunctionCtx):
        owner, args = args[0]._forward_cls, args[1:]  # type: ignore[attr-defined]
    tracer = current()
    grad_enabled = tracer.grad_enabled
    try:
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True), torch.set_grad_enabled(grad_enabled):
            return apply(original, owner, *args, **kwargs)
    finally:
        tracer.grad_enabled = grad_enabled
