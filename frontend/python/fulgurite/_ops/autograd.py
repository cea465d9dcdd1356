"""Flags, `grad`, `backward` and hooks inside a trace, as PyTorch spells them. _autograd/ does the work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite import _private
from fulgurite._autograd import hooks
from fulgurite._ops.registry import define, lowers
from fulgurite._tracer import Unsupported, Value, current


class History:
    """The `grad_fn` of a traced tensor, which can only be told from None."""

    def __getattr__(self, name: str) -> Any:
        raise current().refusal(
            "the nodes of a backward are not there to look at, or to hook, while it is traced"
        )


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, Tensor) else list(given)


@lowers("grad _grad")
def grad(input: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs:
        return gradients(input, *args, **kwargs)
    return current().graph.grad(current().identify(input))


@lowers("grad= _grad=")
def set_grad(input: Tensor, value: Tensor | None = None) -> None:
    if value is not None and (value.shape, value.dtype) != (input.shape, input.dtype):
        raise RuntimeError(
            f"assigned grad has data of a different size or type: {list(value.shape)} for {list(input.shape)}"
        )
    current().graph.set_grad(current().identify(input), value)


@lowers("_set_grad_enabled")
def set_grad_enabled(enabled: bool) -> Any:
    current().grad_enabled = enabled
    return NotImplemented


@lowers("retain_grad")
def retain_grad(input: Tensor) -> None:
    tracer = current()
    tracer.graph.note_effect()
    if not tracer.state(input).requires_grad:
        raise RuntimeError("can't retain_grad on Tensor that has requires_grad=False")
    tracer.graph.receivers[id(tracer.identify(input))] = tracer.identify(input)


@lowers("requires_grad_")
def set_requires_grad(input: Tensor, requires_grad: bool = True) -> Tensor:
    tracer = current()
    tracer.graph.note_effect()
    owner = tracer.identify(input)
    if requires_grad and tracer.state(owner).is_leaf:
        tracer.graph.receivers[id(owner)] = owner
    tracer.record("requires_grad_", Value(owner), requires_grad)
    return input


@lowers("requires_grad=")
def assign_requires_grad(input: Tensor, requires_grad: bool) -> None:
    set_requires_grad(input, requires_grad)


@lowers("grad_fn")
def grad_fn(input: Tensor) -> Any:
    tracer = current()
    if made := tracer.graph.nodes.get(id(tracer.identify(input))):
        return made[1].context
    return None if tracer.state(input).is_leaf else History()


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
        return _batched_gradients(
            outputs,
            _listed(inputs),
            _listed(grad_outputs),
            retain_graph,
            create_graph,
            allow_unused,
            materialize_grads,
        )
    inputs, seeds = _listed(inputs), None if grad_outputs is None else _listed(grad_outputs)
    retains = create_graph if retain_graph is None else retain_graph
    found = current().graph.gradients(_listed(outputs), inputs, seeds, retains, create_graph)
    if materialize_grads:
        zeros = [
            torch.zeros_like(x, requires_grad=create_graph) if g is None else g
            for x, g in zip(inputs, found, strict=True)
        ]
        return tuple(zeros)
    if not allow_unused and any(each is None for each in found):
        raise RuntimeError(
            "One of the differentiated Tensors appears to not have been used in the graph. Set "
            "allow_unused=True if this is the desired behavior."
        )
    return tuple(found)


def _batched_gradients(
    outputs: Any,
    inputs: list[Tensor],
    batches: list[Tensor],
    retains: bool | None,
    creates: bool,
    allows_unused: bool | None,
    fills: bool,
) -> tuple[Tensor | None, ...]:
    if current().graph.joints:
        raise Unsupported("batched gradients cannot pass through a backward that runs in Python")
    rows = [current().record("stand_in", each[0]) for each in batches]
    found = gradients(outputs, inputs, rows, retains, creates, True, allows_unused, False, fills)
    stacked = iter(current().record("vmap", [each for each in found if each is not None], rows, batches))
    return tuple(None if each is None else next(stacked) for each in found)


@lowers("backward")
def backward(
    tensors: Any,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
    grad_tensors: Any = None,
) -> None:
    seeds = grad_tensors if gradient is None else gradient
    current().graph.backward(
        _listed(tensors),
        _listed(inputs or ()) or None if not isinstance(inputs, Tensor) else [inputs],
        None if seeds is None else _listed(seeds),
        create_graph if retain_graph is None else retain_graph,
        create_graph,
    )


@lowers("tag_activation_checkpoint")
def checkpoint(graph: Callable[..., Any], *args: Any, **options: Any) -> Any:
    with current().checkpointing():
        return graph(*args)


def _registering(kind: str) -> Callable[..., Any]:
    return lambda input, hook: hooks.register(current(), input, kind, hook)


define(
    {
        "_make_dual": lambda primal, tangent, level: current().transforms.make_dual(primal, tangent),
        "_unpack_dual": lambda dual, level: current().transforms.unpack_dual(dual),
        "requires_grad": lambda input: current().state(input).requires_grad,
        "is_leaf": lambda input: current().state(input).is_leaf,
        "retains_grad": lambda input: (
            id(current().identify(input)) in current().graph.receivers and not input.is_leaf
        ),
        "register_hook": _registering(_private.HOOKS),
        "register_post_accumulate_grad_hook": _registering(_private.POST_ACCUMULATE_HOOKS),
    }
)
