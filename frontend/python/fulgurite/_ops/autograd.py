"""Flags, `grad` and `backward` inside a trace. The compiler takes gradients; this finds their owners."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fulgurite._constants import untraced
from fulgurite._ops.registry import define, lowers, op, refusing
from fulgurite._tracer import Proxy, Unsupported, current


class History:
    """The `grad_fn` of a traced tensor, which can only be told from None."""

    def __getattr__(self, name: str) -> Any:
        raise Unsupported("the nodes of a backward are not there to look at, or to hook, while it is traced")


def _listed(given: Any) -> list[Any]:
    return [given] if given is None or isinstance(given, Tensor) else list(given)


def _attribute(tensor: Proxy, name: str) -> Any:
    """What the real tensor has, if there is one. The trace then depends on it."""
    tracer = current()
    with untraced():
        return (
            tracer.surroundings.follow(tracer.real[id(tensor)], name) if id(tensor) in tracer.real else None
        )


@lowers("grad _grad")
def grad(input: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs:
        return gradients(input, *args, **kwargs)
    tracer = current()
    owner = tracer.lift(input)
    if id(owner) in tracer.grads:
        return tracer.grads[id(owner)][1]
    return _attribute(owner, "grad") if id(owner) not in tracer.real or input.is_leaf else None


@lowers("grad= _grad=")
def set_grad(input: Tensor, value: Tensor | None = None) -> None:
    if value is not None and (value.shape, value.dtype) != (input.shape, input.dtype):
        raise RuntimeError(f"assigned grad has data of a different size or type: {value!r} for {input!r}")
    owner = current().lift(input)
    current().grads[id(owner)] = owner, value


@lowers("_set_grad_enabled")
def set_grad_enabled(enabled: bool) -> Any:
    current().grad_enabled = enabled
    return NotImplemented


@lowers("retain_grad")
def retain_grad(input: Tensor) -> None:
    current().leaves[id(current().lift(input))] = current().lift(input)


@lowers("requires_grad_")
def set_requires_grad(input: Tensor, requires_grad: bool = True) -> Tensor:
    tracer = current()
    if requires_grad and tracer.state(input)[1]:
        retain_grad(input)
    return op("requires_grad_", input, requires_grad)


@lowers("requires_grad=")
def assign_requires_grad(input: Tensor, requires_grad: bool) -> None:
    set_requires_grad(input, requires_grad)


def _reached(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> list[bool]:
    tracer = current()
    handles = [[tracer.lift(tensor).handle for tensor in tensors] for tensors in (outputs, targets)]
    return [found is not None for found in tracer.recorder.reached(*handles)]


def _hooked(owner: Tensor, gradient: Tensor) -> Tensor:
    for hook in list((_attribute(current().lift(owner), "_backward_hooks") or {}).values()):
        changed = hook(gradient)
        gradient = gradient if changed is None else changed
    return gradient


def _sweep(
    outputs: list[Tensor],
    inputs: Sequence[Tensor],
    seeds: Any,
    retain_graph: bool | None,
    create_graph: bool,
    **options: bool,
) -> list[Tensor]:
    given = [None] * len(outputs) if seeds is None else _listed(seeds)
    return list(op("grad", outputs, inputs, given, retain_graph, create_graph, **options))


def gradients(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    if is_grads_batched:
        raise Unsupported("is_grads_batched cannot be compiled")
    outputs, inputs = _listed(outputs), _listed(inputs)
    used = _reached(outputs, inputs) if allow_unused and not materialize_grads else [True] * len(inputs)
    found = _sweep(
        outputs,
        inputs,
        grad_outputs,
        retain_graph,
        create_graph,
        allow_unused=bool(allow_unused or materialize_grads),
    )
    with torch.set_grad_enabled(create_graph):
        return tuple(
            _hooked(x, g) if is_used else None for x, g, is_used in zip(inputs, found, used, strict=True)
        )


def _accumulate(owner: Tensor, gradient: Tensor, create_graph: bool) -> None:
    gradient, earlier = _hooked(owner, gradient), owner.grad
    owner.grad = (
        gradient if earlier is None else earlier + gradient if create_graph else earlier.add_(gradient)
    )
    for hook in list((_attribute(current().lift(owner), "_post_accumulate_grad_hooks") or {}).values()):
        hook(owner)


@lowers("backward")
def backward(
    tensors: Any,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
    grad_tensors: Any = None,
) -> None:
    tracer, outputs = current(), _listed(tensors)
    with untraced():
        marked = [tracer.lift(real) for real in tracer.real.values() if real.requires_grad]
        earlier = {id(x) for x in marked if not tracer.real[id(x)].is_leaf}
    candidates = [*marked, *tracer.leaves.values()] if inputs is None else map(tracer.lift, _listed(inputs))
    owners = list({id(x): x for x in candidates}.values())
    owners = [x for x, is_used in zip(owners, _reached(outputs, owners), strict=True) if is_used]
    if not owners:
        if not all(x.requires_grad for x in outputs):
            raise RuntimeError("element 0 of tensors does not require grad and does not have a grad_fn")
        return
    found = _sweep(
        outputs, owners, grad_tensors if gradient is None else gradient, retain_graph, create_graph
    )

    onward = [(tracer.real[id(x)], g) for x, g in zip(owners, found, strict=True) if id(x) in earlier]
    if onward and inputs is None:  # into the graph that PyTorch had made before the call
        tracer.later.append(
            (torch.autograd.backward, (*zip(*onward, strict=True), retain_graph, create_graph))
        )
    with torch.set_grad_enabled(create_graph):
        for owner, each in zip(owners, found, strict=True):
            if id(owner) not in earlier or inputs is not None:
                _accumulate(tracer.real.get(id(owner), owner), each, create_graph)


define(
    {
        "tag_activation_checkpoint": lambda graph, *args, **options: graph(*args),
        "requires_grad": lambda input: current().state(input)[0],
        "is_leaf": lambda input: current().state(input)[1],
        "grad_fn": lambda input: None if current().state(input)[1] else History(),
        "register_hook register_post_accumulate_grad_hook": refusing(
            "a hook cannot be registered while tracing; use a torch.autograd.Function"
        ),
    }
)
