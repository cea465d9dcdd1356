"""The `ctx` of a torch.autograd.Function, and how its backward is called: the same inside a trace and after
it."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

ONCE_DIFFERENTIABLE = torch.autograd.function.once_differentiable(lambda ctx: None).__code__


class Like(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    has_gradient: bool


class Node:
    """What a Context knows. It is an object of its own because a Function may give `ctx` any attribute."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.inputs: list[Like | None] = []  # None for what is no tensor
        self.outputs: list[Like | None] = []
        self.materializes = True
        self.hooks: collections.OrderedDict[int, Callable[..., Any]] = collections.OrderedDict()
        self.prehooks: collections.OrderedDict[int, Callable[..., Any]] = collections.OrderedDict()

        # Only until the forward has returned.
        self.saved: tuple[Tensor | None, ...] = ()
        self.plain: tuple[Tensor, ...] = ()
        self.dirty: tuple[Tensor, ...] = ()


def add_hook(hooks: Any, hook: Callable[..., Any]) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


class Context:
    """It is also the `grad_fn` of the Function's results."""

    saved_tensors: tuple[Tensor | None, ...]

    def __init__(self, function: Any, needs_input_grad: tuple[bool, ...]) -> None:
        self.traced_node, self.needs_input_grad = Node(function), needs_input_grad

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.traced_node.saved = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.traced_node.plain += tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self.traced_node.dirty += tensors

    def save_for_forward(self, *tensors: Tensor) -> None:
        """Forward mode does not reach compiled code."""

    def set_materialize_grads(self, value: bool) -> None:
        self.traced_node.materializes = value

    def name(self) -> str:
        return f"{self.traced_node.function.__name__}Backward"

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self.traced_node.hooks, hook)

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self.traced_node.prehooks, hook)


def _fit(name: str, index: int, gradient: Tensor | None, like: Like | None) -> Tensor | None:
    if gradient is not None and like is None:
        raise RuntimeError(
            f"function {name} returned a gradient at position {index + 1}, whose input is no tensor"
        )
    if gradient is None or like is None or not like.has_gradient:
        return None
    return (gradient if gradient.shape == like.shape else gradient.sum_to_size(like.shape)).to(like.dtype)


def run_backward(
    context: Context, saved: Sequence[Tensor | None], cotangents: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """From a cotangent for each result that has gradients, to a gradient for each such input."""
    node, given = context.traced_node, iter(cotangents)
    seeds: Any = tuple(next(given) if like and like.has_gradient else None for like in node.outputs)
    for prehook in list(node.prehooks.values()):
        seeds = prehook(seeds) or seeds
    filled = [
        torch.zeros(like.shape, dtype=like.dtype) if seed is None and like and node.materializes else seed
        for seed, like in zip(seeds, node.outputs, strict=True)
    ]
    function = node.function
    backward = function.vjp if function.backward is torch.autograd.Function.backward else function.backward
    if getattr(backward, "__code__", None) is ONCE_DIFFERENTIABLE and not torch.is_grad_enabled():
        backward = backward.__wrapped__
    context.saved_tensors = tuple(saved)
    try:
        returned = backward(context, *filled)
    finally:
        del context.saved_tensors
    returned = returned if isinstance(returned, tuple) else (returned,)
    if len(returned) < len(node.inputs) or any(extra is not None for extra in returned[len(node.inputs) :]):
        raise RuntimeError(
            f"{function.__name__}.backward returned {len(returned)} gradients for {len(node.inputs)} inputs"
        )

    fitted = [
        _fit(context.name(), index, *pair)
        for index, pair in enumerate(zip(returned, node.inputs, strict=False))
    ]
    gradients: Any = tuple(each for each, like in zip(fitted, node.inputs, strict=True) if like)
    for hook in list(node.hooks.values()):
        gradients = hook(gradients, seeds) or gradients
    return [
        each for each, like in zip(gradients, filter(None, node.inputs), strict=True) if like.has_gradient
    ]


def overwritten(context: Context) -> RuntimeError:
    return RuntimeError(
        f"a tensor that {context.traced_node.function.__name__} saved for its backward has been modified by "
        "an inplace operation"
    )
