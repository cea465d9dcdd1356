"""Hooks that a traced function registers: on its tensors' gradients, and on what is saved for backward."""

import collections
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from fulgurite import _private
from fulgurite._autograd import functions
from fulgurite._autograd.context import add_hook
from fulgurite._autograd.graph import Hooks
from fulgurite._proxy import Proxy, Unsupported
from fulgurite._tracer import Tracer

_COPIES = {"detach", "clone", "contiguous", "copy_", "zeros", "zeros_like"}


class Hooked(torch.autograd.Function):
    """The identity, with a tensor's hooks as its backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, hooks: Hooks) -> Tensor:
        ctx.hooks = hooks
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        for hook in list(ctx.hooks.values()):
            changed = hook(gradient)
            gradient = gradient if changed is None else changed
        return gradient, None


def make_hookable(tracer: Tracer, tensor: Tensor, hooks: Hooks) -> None:
    """From now on the tensor stands for a copy of itself whose gradient passes through the hooks."""
    original = tracer.identify(tensor)
    with torch.enable_grad():
        copy = tracer.identify(functions.apply(None, Hooked, original, hooks))
    del tracer.graph.nodes[id(copy)]
    tracer.stand_ins[id(tensor)] = tensor, copy
    tracer.graph.hooks[id(copy), _private.HOOKS] = copy, hooks
    tracer.graph.copies.append((original, copy, tracer.state(original).writes))
    if tracer.graph.receivers.pop(id(original), None) is not None:
        tracer.graph.receivers[id(copy)] = copy


def register(tracer: Tracer, tensor: Tensor, kind: str, hook: Callable[..., Any]) -> RemovableHandle:
    graph, owner, state = tracer.graph, tracer.identify(tensor), tracer.state(tensor)
    graph.note_effect()
    if not state.requires_grad:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    if kind != _private.HOOKS and not state.is_leaf:
        raise RuntimeError("post accumulate grad hooks cannot be registered on non-leaf tensors")
    if (id(owner), kind) in graph.hooks and (state.is_leaf or not state.writes):
        return add_hook(graph.hooks[id(owner), kind][1], hook)
    hooks: Hooks = collections.OrderedDict()
    handle = add_hook(hooks, hook)
    if state.is_leaf or id(owner) in tracer.real:
        graph.hooks[id(owner), kind] = owner, hooks
    elif owner.trace_birth or (id(owner) in graph.nodes and id(owner) not in graph.used):
        make_hookable(tracer, tensor, hooks)
    elif id(owner) in graph.used and graph.used[id(owner)][1] not in tracer.lessons.hooked_births:
        tracer.lessons.hooked_births.add(graph.used[id(owner)][1])
        tracer.lessons.stepwise_backwards.add(functions.backward_key(Hooked))
        tracer.retrace()
    else:
        raise Unsupported(
            "a hook on this tensor cannot be compiled; register it on a clone, before that is used"
        )
    return handle


def check_copies(tracer: Tracer) -> None:
    """A hooked tensor is a copy, so it has missed any write to the memory that it was meant to share."""
    for original, copy, writes in tracer.graph.copies:
        is_view = tracer.state(original).is_view
        if tracer.state(original).writes != writes or (is_view and tracer.state(copy).writes):
            raise Unsupported(
                "a tensor that shares its memory is hooked, and then written; hook a clone of it"
            )


def check_saving(tracer: Tracer, saving: Any, sample: Proxy) -> None:
    """The compiler chooses what is kept for backward, so hooks on that must not change it."""
    pack, unpack = saving
    if getattr(pack, "__module__", None) == torch.utils.checkpoint.__name__:
        return
    writes, stores = tracer.surroundings.write_count, tracer.observer.store_count
    with tracer.logging() as (log, _), torch.no_grad(), tracer.as_user():
        restored = unpack(pack(sample))
    is_quiet = (writes, stores) == (tracer.surroundings.write_count, tracer.observer.store_count)
    if not is_quiet or not isinstance(restored, Tensor) or not _COPIES.issuperset(entry[0] for entry in log):
        raise Unsupported("saved_tensors_hooks that change or count what is saved cannot be compiled")
